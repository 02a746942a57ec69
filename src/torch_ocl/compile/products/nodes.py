"""What the rewrites ask of a prepared graph's nodes."""

import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_ocl.compile import lowerings
from torch_ocl.ops.packed.definitions import LINEAR
from torch_ocl.runtime.torch_internals import OpOverload, schema_of

aten = torch.ops.aten
RUNS_EAGERLY = "ocl_runs_eagerly"  # a key of a node's meta, which compat/pytorch.py has Inductor read
CAST = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.reshape.default, aten.view.default, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)
FEW_ROWS = 16  # the most that the thin back end takes


class Product(NamedTuple):
    a: Node
    b: Node
    addend: Node | None
    alpha: Any
    beta: Any

    @classmethod
    def of(cls, node: Node) -> "Product | None":
        arguments: Any = node.args
        if node.target in (aten.mm.default, aten.bmm.default):
            arguments = (None, *arguments)
        elif node.target not in (aten.addmm.default, aten.baddbmm.default):
            return None
        addend, a, b = arguments
        return cls(a, b, addend, node.kwargs.get("alpha", 1), node.kwargs.get("beta", 1)) if is_ours(node) else None

    @property
    def may_be_joined(self) -> bool:
        """Where rows are dynamic, the planner decides."""
        rows = value(self.a).shape[-2]
        has_few_rows = not isinstance(rows, int) or rows <= FEW_ROWS
        return value(self.a).ndim == 2 and has_few_rows and (self.alpha, self.beta) == (1, 1)

    @property
    def weights(self) -> list[Node]:
        return [self.b, self.addend] if self.addend else [self.b]

    @property
    def form(self) -> Hashable:
        """Equal for twins."""
        return texts(value(self.b).shape)


class PackedProduct(NamedTuple):
    """A linear layer with a packed weight. Its last fields are that weight's arguments."""

    a: Node
    addend: Node | None
    blocks: Node
    format: str
    shape: list[Any]
    sides: list[Node]
    scalars: list[Any]

    @classmethod
    def of(cls, node: Node) -> "PackedProduct | None":
        if node.target is not LINEAR or value(node).device.type != "ocl":
            return None
        arguments: Any = node.args
        a, addend, is_transposed, *weight = arguments
        return None if is_transposed else cls(a, addend, *weight)

    @property
    def may_be_joined(self) -> bool:
        rows = math.prod(value(self.a).shape[:-1])
        return not isinstance(rows, int) or rows <= FEW_ROWS

    @property
    def weights(self) -> list[Node]:
        operands = (self.addend, self.blocks, *self.shape, *self.sides, *self.scalars)
        return [operand for operand in operands if isinstance(operand, Node)]

    @property
    def form(self) -> Hashable:
        return self.format, *self.shape, *self.scalars


def product_of(node: Node) -> Product | PackedProduct | None:
    return Product.of(node) or PackedProduct.of(node)


def value(node: Node) -> torch.Tensor:
    return node.meta["val"]


def source(node: Node) -> Node:
    """Its first argument."""
    return node.all_input_nodes[0]


def texts(sizes: Iterable[Any]) -> tuple[str, ...]:
    """Sizes in a form that can be compared without a guard."""
    return tuple(map(str, sizes))


def is_ours(node: Node) -> bool:
    """Whether it and its inputs are plain floats of one dtype, on one ocl device."""
    result = value(node)
    tensors = [x for x in map(value, (node, *node.all_input_nodes)) if isinstance(x, torch.Tensor)]
    kinds = {(x.device, x.dtype, x.layout, x.is_neg()) for x in tensors}
    is_float = result.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    return is_float and result.device.type == "ocl" and kinds == {(result.device, result.dtype, torch.strided, False)}


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(source(node))
    return isinstance(node.target, OpOverload) and node.target.is_view and not node.meta.get(RUNS_EAGERLY)


def is_elementwise(node: Node) -> bool:
    return node.target is lowerings.elementwise or node.target is CAST and not node.meta.get(RUNS_EAGERLY)


def is_opaque(node: Node) -> bool:
    """Whether it reads and writes memory, so that no fused kernel holds it."""
    if node.target is operator.getitem:
        return is_opaque(source(node))
    if isinstance(node.target, OpOverload):
        return node.target.namespace not in ("aten", "prims") or bool(node.meta.get(RUNS_EAGERLY))
    return node.target not in (lowerings.elementwise, lowerings.select_along, lowerings.dropout)


def readers(node: Node) -> Iterator[Node]:
    """What uses its elements, directly or through views."""
    for user in node.users:
        yield from readers(user) if is_view(user) else [user] * (user.target is not aten.sym_size.int)


def identity(node: Node, depth: int = 12) -> Hashable:
    """Equal for copies of the same reshapes, casts and activations, which only a training graph has had merged."""
    if depth and (node.target in RESHAPES or node.target is CAST):
        return identity(source(node), depth - 1), texts(value(node).shape), value(node).dtype
    if depth and node.target is lowerings.elementwise and len(node.args) == 4:
        return identity(source(node), depth - 1), str(node.args[0])
    return node


def has_writes_between(first: Node, last: Node) -> bool:
    """No read may move past an op that changes a tensor."""
    while first is not last:
        first = first.next
        if isinstance(first.target, OpOverload) and schema_of(first.target).is_mutable:
            return True
    return False


def insert(before: Node, op: Any, *arguments: Any, result: Any = None) -> Node:
    """Given its `result`, the op runs eagerly. A view's is worked out."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, arguments)
    node.meta[RUNS_EAGERLY] = result is not None
    node.meta["val"] = op(*torch.fx.map_arg(arguments, value)) if result is None else result
    return node


def replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    erase(old)


def erase(node: Node) -> None:
    """And then the views, elementwise ops and products that only it used."""
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for unused in sorted(inputs, reverse=True):
        is_pure = is_view(unused) or is_elementwise(unused) or unused.target in _PURE
        if not unused.users and is_pure and not unused._erased:
            erase(unused)


_PURE = (
    LINEAR,
    *(op.default for op in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution)),
    *(op.default for op in (aten.clone, aten.full, aten.scalar_tensor)),
)
