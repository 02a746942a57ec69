"""Makes one op of a product or convolution and the elementwise work after it, where that saves a kernel."""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node

from torch_ocl.compile.fused.program import Instruction, to_text
from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import RESHAPES, PackedProduct, Product, aten, product_of, source, texts, value
from torch_ocl.compile.products.ops import FINISHED_CONVOLUTION, FINISHED_PRODUCT
from torch_ocl.compile.products.packed_ops import FINISHED_PACKED_LINEAR
from torch_ocl.plan.dtypes import compute_dtype

MOST_STEPS = 40
MOST_WHOLE_INPUTS = 2  # of the result's size, which wait in registers beside the sums

Leaf = tuple[Node, Node | None]  # a tensor that the chain reads, and the reshape of a vector that it is seen through


def fuse_epilogues(graph: torch.fx.Graph, takes_twins: bool) -> None:
    for node in list(graph.nodes):
        is_convolution = node.target is aten.convolution.default
        if node.users and (nodes.is_ours(node) if is_convolution else product_of(node)):
            _fuse(node, takes_twins)


def _fuse(start: Node, takes_twins: bool) -> None:
    product = product_of(start)
    head, order = _last_view(start) if product else (start, [])
    members = _following(head)
    if not members:
        return
    end, inside = members[-1], _with_side_branches(members)
    leaves = _leaves(end, head, inside)
    twins = (
        [leaf for leaf in leaves if _is_twin(leaf, product, head, inside, leaves)] if takes_twins and product else []
    )
    twins = twins[: order == sorted(order)]
    inputs = [leaf for leaf in leaves if leaf not in twins]
    is_whole = [texts(value(seen or node).shape) == texts(value(head).shape) for node, seen in inputs]
    if sum(is_whole) > MOST_WHOLE_INPUTS or not all(_is_stored(node, inside) for node, _ in inputs):
        return
    if nodes.has_writes_between(min([start, *inside, *(_unshaped(node) for node, _ in twins)]), end):
        return
    sizes = _sizes(head, end) if product else []
    if sizes is None:
        return
    chain = to_text(_chain(end, [(head, None), *twins, *inputs]))
    tensors = [nodes.insert(end, aten.reshape.default, x, _vector_shape(seen)) if seen else x for x, seen in inputs]
    twin: Any = product_of(_unshaped(twins[0][0])) if twins else None
    if isinstance(product, PackedProduct):
        of_twin = (twin.blocks, twin.sides, twin.addend) if twin else (None, [], None)
        arguments = sizes, order, *product, *of_twin
        fused = nodes.insert(end, FINISHED_PACKED_LINEAR, chain, tensors, *arguments, result=value(end))
    elif product:
        arguments = sizes, order, *product, twin and twin.b, twin and twin.addend
        fused = nodes.insert(end, FINISHED_PRODUCT, chain, tensors, *arguments, result=value(end))
    else:
        fused = nodes.insert(end, FINISHED_CONVOLUTION, chain, tensors, *start.args, result=value(end))
    nodes.replace(end, fused)


def _last_view(product: Node) -> tuple[Node, list[int]]:
    """After any reshapes, and then any permutes. With it, its dimensions from outermost to innermost in memory."""
    node = product
    while len(node.users) == 1 and next(iter(node.users)).target in RESHAPES:
        (node,) = node.users
    order = list(range(value(node).ndim))
    while len(node.users) == 1 and next(iter(node.users)).target is aten.permute.default:
        (node,) = node.users
        dims: Any = node.args[1]
        order = [[dim % len(order) for dim in dims].index(old) for old in order]
    return node, order


def _following(head: Node) -> list[Node] | None:
    """The head and all that it leads to, up to one result that must be stored. No other may be needed elsewhere."""
    members = [head]
    while len(members) <= MOST_STEPS:
        node = min((user for member in members for user in member.users if user not in members), default=None)
        if not node or not _is_step(node, head) or texts(value(node).shape) != texts(value(head).shape):
            return None
        members.append(node)
        if all(user in members for member in members[:-1] for user in member.users) and _ends_kernel(node):
            return members if _layout(node) == _layout(head) else None
    return None


def _layout(node: Node) -> tuple[Any, ...]:
    """Symbolic strides count by their examples, since equal ones are spelled in many ways. Only speed depends on it."""
    strides: list[Any] = [value(node).stride(dim) for dim in _long_dims(node)]
    return value(node).dtype, [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in strides]


def _is_step(node: Node, head: Node) -> bool:
    """An epilogue has all of its inputs in the type of the sums, and takes no numbers at run time."""
    if not nodes.is_elementwise(node):
        return False
    like = value(head)
    dtypes = (like.dtype, compute_dtype(like.dtype), torch.bool)
    values = map(value, (node, *node.all_input_nodes))
    return all(isinstance(x, torch.Tensor) and x.device == like.device and x.dtype in dtypes for x in values)


def _ends_kernel(node: Node) -> bool:
    """Otherwise the chain would join a reader's kernel for free."""
    readers = set(nodes.readers(node))
    opaque = set(filter(nodes.is_opaque, readers))
    return bool(opaque) and all(_waits_for(reader, opaque) for reader in readers - opaque)


def _waits_for(node: Node, others: set[Node]) -> bool:
    earliest, pending = min(others), [node]
    seen: set[Node] = set()
    while pending:
        inputs = {x for x in pending.pop().all_input_nodes if x >= earliest} - seen
        if inputs & others:
            return True
        seen |= inputs
        pending += inputs
    return False


def _with_side_branches(members: list[Node]) -> set[Node]:
    """Also what only they use, such as a batch norm's work on each channel's statistics."""
    head, inside = members[0], set(members)
    pending = {operand for member in members[1:] for operand in member.all_input_nodes} - inside
    while pending and len(inside) < MOST_STEPS:
        pending.remove(node := max(pending))
        is_vector = node.target in RESHAPES and nodes.is_view(node) and len(_long_dims(node)) <= 1
        if inside.issuperset(node.users) and (is_vector or _is_step(node, head)):
            inside.add(node)
            pending.update(_operands(node))
    return inside


def _operands(node: Node) -> list[Any]:
    return [node.args[0]] if node.target in (*RESHAPES, nodes.CAST) else list(node.args[3:])


def _seen_through(node: Node, seen: Node | None) -> Node | None:
    return seen or (node if node.target in RESHAPES else None)


def _leaves(end: Node, head: Node, inside: Collection[Node]) -> list[Leaf]:
    found: dict[Leaf, None] = {}
    pending: list[Leaf] = [(end, None)]
    while pending:
        if (leaf := pending.pop()) not in found:
            found[leaf] = None
            if leaf[0] in inside and leaf[0] is not head:
                pending += [(operand, _seen_through(*leaf)) for operand in _operands(leaf[0])]
    return [leaf for leaf in found if leaf[0] not in inside and _constant(leaf[0]) is None]


def _chain(end: Node, tensors: list[Leaf]) -> list[Instruction]:
    program = [Instruction("load", (), value(node).dtype, slot) for slot, (node, _) in enumerate(tensors)]
    known = {leaf: slot for slot, leaf in enumerate(tensors)}

    def emit(node: Node, seen: Node | None) -> int:
        if (node, seen) in known:
            return known[node, seen]
        if node.target in RESHAPES:
            return emit(source(node), _seen_through(node, seen))
        if (number := _constant(node)) is not None:
            program.append(Instruction("constant", (), value(node).dtype, number))
        else:
            operands = tuple(emit(operand, seen) for operand in _operands(node))
            kind, detail = ("cast", None) if node.target is nodes.CAST else ("call", node.args[0])
            program.append(Instruction(kind, operands, value(node).dtype, detail))
        return known.setdefault((node, seen), len(program) - 1)

    emit(end, None)
    return program


def _constant(node: Node) -> float | None:
    places: dict[Any, int] = {aten.full.default: 1, aten.scalar_tensor.default: 0}
    number = node.args[places[node.target]] if node.target in places else None
    return number if isinstance(number, int | float) else None


def _is_stored(node: Node, inside: Collection[Node]) -> bool:
    """Otherwise it would need a kernel of its own, where the chain's had computed it."""
    while nodes.is_view(node):
        node = source(node)
    return nodes.is_opaque(node) or any(reader not in inside for reader in nodes.readers(node))


def _is_twin(
    leaf: Leaf, product: Product | PackedProduct, head: Node, inside: Collection[Node], leaves: list[Leaf]
) -> bool:
    """Whether it is another product of the same input and sizes, which only the chain needs."""
    node, seen = leaf
    twin = product_of(_unshaped(node))
    if not twin or not (twin.may_be_joined and product.may_be_joined):
        return False
    is_private = all(reader in inside for reader in nodes.readers(_unshaped(node)))
    is_read_once = sum(_unshaped(other) is _unshaped(node) for other, _ in leaves) == 1
    is_alike = twin.form == product.form and texts(value(seen or node).shape) == texts(value(head).shape)
    return is_private and is_read_once and is_alike and nodes.identity(twin.a) == nodes.identity(product.a)


def _unshaped(node: Node) -> Node:
    return _unshaped(source(node)) if node.target in RESHAPES else node


def _long_dims(node: Node) -> list[int]:
    return [dim for dim, size in enumerate(texts(value(node).shape)) if size != "1"]


def _vector_shape(node: Node) -> list[int]:
    return [-1 if dim in _long_dims(node) else 1 for dim in range(value(node).ndim)]


def _sizes(head: Node, end: Node) -> list[Any] | None:
    """A symbolic size is given as the node that holds it, if there is one."""
    sizes: list[Any] = list(value(head).shape)
    for dim, size in enumerate(sizes):
        if isinstance(size, torch.SymInt):
            numbers = (node for node in end.graph.nodes if isinstance(node.meta.get("val"), torch.SymInt))
            sizes[dim] = next((node for node in numbers if node < end and str(value(node)) == str(size)), None)
    return None if None in sizes else sizes
