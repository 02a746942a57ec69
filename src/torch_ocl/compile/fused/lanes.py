"""How a value changes from one lane of a vector to the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch_ocl.compile.fused.dataflow import Node
from torch_ocl.compile.fused.schedule import Loops

DRAWS = 4  # neighbouring elements that share one block of random numbers


class Lanes(NamedTuple):
    same: int  # it is the same in each aligned run of this many lanes
    consecutive: int = 1  # an index that counts up by one in each such run
    alignment: int = 1  # and whose first is a multiple of this


def analyse(nodes: Sequence[Node], loops: Loops) -> dict[Node, Lanes]:
    width, inner = loops.width, loops.inner
    merged_away = {dim for axis in (*loops.fixed, *loops.looped) for dim in axis.dims[:-1]}
    lanes: dict[Node, Lanes] = {}

    def is_inner(atom: Node) -> bool:
        return atom.kind == "coordinate" and atom.detail in inner.dims[-1:]

    def affine(node: Node) -> Lanes:
        terms = [term for term in node.terms if term[0].kind != "coordinate" or term[0].detail not in merged_away]
        step = sum(factor for atom, factor in terms if is_inner(atom))
        others = [term for term in terms if not is_inner(term[0])]
        same = min((lanes[atom].same for atom, _ in others), default=width)
        if abs(step) != 1:
            return Lanes(1 if step else same)
        # Counting down from -1 crosses zero, and any multiple, between the same lanes as counting up from 0.
        offset = node.offset + (step < 0)
        parts = [offset, inner.size, *(factor for _, factor in others)]
        if loops.peeling:  # vectors start where the main tensor's index is aligned
            own = (offset, *(node.stride(axis.dims[-1]) for axis in loops.fixed))
            parts = [part - step * main for part, main in zip(own, loops.peeling, strict=True)]
            parts += [factor for atom, factor in others if atom.kind != "coordinate"]
        return Lanes(1, same if step > 0 else 1, math.gcd(same, *parts))

    for node in nodes:
        operands = [lanes[operand] for operand in node.operands]
        same = min((operand.same for operand in operands), default=width)
        match node.kind:
            case "affine":
                lanes[node] = affine(node)
                continue
            case "coordinate":
                same = 1 if is_inner(node) else width
            case "reduce":
                same = 1 if loops.is_columns else width
            case "nonnegative":
                same = max(same, operands[0].alignment)
            case "quotient":
                same = max(same, math.gcd(operands[0].alignment, node.detail))
            case "draws":
                seed, offset, index, _ = operands
                same = min(seed.same, offset.same, max(index.same, math.gcd(index.alignment, DRAWS)))
        lanes[node] = Lanes(same)
    return lanes
