"""The BACKEND_SELECT key: refuses mixed devices, and uploads the CPU tensors that an op may be given."""

from typing import Any

import torch

from torch_ocl.dispatch.call import Call, look_up
from torch_ocl.dispatch.schemas import aten_names
from torch_ocl.dispatch.values import map_tensors, tensors_in
from torch_ocl.plan.table import KERNELS, Planner

# As on CUDA, these ops' indices may be on the CPU.
_UPLOAD_INDICES = aten_names(
    "index _unsafe_index index_put index_put_ _unsafe_index_put _index_put_impl _index_put_impl_"
)
# And these arguments are read there.
_HOST_ARGUMENTS = {
    "aten::_pack_padded_sequence": ("lengths",),
    "aten::_ctc_loss": ("input_lengths", "target_lengths"),
    "aten::_ctc_loss_backward": ("input_lengths", "target_lengths"),
}


def route(call: Call) -> Any:
    op, device = call.op, torch.device("ocl", call.device.index)
    if any(isinstance(value, torch.device) for value in call.values):
        return None
    # Each position of a foreach op's lists is a call of its own, and a copy may cross devices.
    may_mix = op.base_name.startswith("aten::_foreach_") or op.base_name == "aten::copy"
    found = look_up(KERNELS, op)
    uploads_scalars = bool(found and isinstance(found[1], Planner) and not found[1].host_scalars)
    uploaded = set()
    for index, (argument, value) in enumerate(zip(op.arguments, call.values, strict=True)):
        for tensor in tensors_in(value):
            if tensor.device == device:
                continue
            if tensor.is_cpu and argument.name in _HOST_ARGUMENTS.get(op.base_name, ()):
                continue
            is_scalar = tensor.is_cpu and tensor.ndim == 0 and index not in op.written
            is_index = tensor.is_cpu and op.base_name in _UPLOAD_INDICES and argument.name == "indices"
            if is_index or is_scalar and uploads_scalars:
                uploaded.add(index)
            elif not is_scalar and not may_mix:
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but found at least two devices, {device} and "
                    f"{tensor.device}! (when checking argument {argument.name} of {op.base_name})"
                )
    if not uploaded:
        return None

    def upload(value: Any) -> Any:
        return map_tensors(lambda tensor: tensor.to(device), value)

    return call.handled_by(
        lambda values: op.call([upload(value) if index in uploaded else value for index, value in enumerate(values)])
    )
