"""Op names as users write them: "add", "aten::add" or "aten::add.Tensor"."""

import difflib

from torch_ocl.dispatch.routed_ops import is_routed
from torch_ocl.runtime import torch_internals

OpName = str | torch_internals.OpOverload | torch_internals.OpOverloadPacket


def qualify(op: OpName) -> str:
    if isinstance(op, torch_internals.OpOverload):
        return op.name()
    if isinstance(op, torch_internals.OpOverloadPacket):
        return torch_internals.packet_name(op)
    if not isinstance(op, str):
        raise TypeError(f"Expected an op's name, such as 'aten::addmm', or one of torch.ops, but got {op!r}")
    name = op.strip().removesuffix(".default")
    return name if "::" in name else f"aten::{name.removeprefix('aten.')}"


def overloads(op: OpName) -> list[str]:
    """The overloads that a name stands for. An unknown name is refused with its near matches."""
    name, known = qualify(op), torch_internals.op_names()
    if found := sorted(overload for overload in known if name in (overload, overload.partition(".")[0])):
        return found
    candidates = {overload if "." in name else overload.partition(".")[0] for overload in known}
    by_short_name = {candidate.removeprefix("aten::"): candidate for candidate in candidates}
    near = [by_short_name[match] for match in difflib.get_close_matches(name.removeprefix("aten::"), by_short_name)]
    hint = f"Did you mean {' or '.join(near)}?" if near else "`torch-ocl ops` lists them."
    raise ValueError(f"There is no op named {name!r}. {hint}")


def forcible(op: OpName) -> str:
    """The qualified name, if forcing it can have any effect."""
    # An op that PyTorch splits up may still have a routed out= form, which ordinary calls never reach.
    found = overloads(op)
    ordinary = [overload for overload in found if not overload.endswith("out")] or found
    if not any(map(is_routed, ordinary)):
        raise ValueError(
            f"{qualify(op)} cannot be forced onto the CPU: it is a view or a copy, or PyTorch splits it into other "
            "ops before it reaches the device. `torch-ocl run --profile` names the ops that do."
        )
    return qualify(op)
