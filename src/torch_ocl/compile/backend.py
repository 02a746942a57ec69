"""Compiles one graph that Dynamo has captured."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from torch_ocl.compile import decompositions, inductor
from torch_ocl.compile.combining import Combining
from torch_ocl.compile.joint import JointPass
from torch_ocl.compile.preparation import Preparation
from torch_ocl.compile.scheduling import Scheduling
from torch_ocl.compile.wrapper import Wrapper
from torch_ocl.runtime import devices

# For this graph alone, and above the user's options.
_SETTINGS = {
    "fallback_random": True,  # eager's random numbers
    "always_keep_tensor_constants": True,  # inlined, a CPU's would need the C++ compiler
    "online_softmax": False,
    "layout_optimization": False,
    "size_asserts": False,  # the wrapper conforms results instead
    "alignment_asserts": False,  # planners see each tensor's alignment
    "comprehensive_padding": False,
    "graph_partition": False,
    "cpp_wrapper": False,
    "triton.cudagraphs": False,
    "max_autotune": False,
    "coordinate_descent_tuning": False,
    "combo_kernels": False,
    "freezing": False,
    "benchmark_harness": False,
}


def compile_graph(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], indices: Collection[int], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """`indices` are those of the devices that it uses, and `options` are Inductor's."""
    _register()
    chosen = inductor.config.get_config_copy() | dict(options)
    capabilities = [devices.device(index).capabilities for index in indices]
    has_matrix_units = all(device.matrix_units != "none" for device in capabilities)
    preparation = Preparation(
        fp64=all(device.fp64 for device in capabilities),
        pads=has_matrix_units and chosen["shape_padding"],
        changes_layouts=has_matrix_units and chosen["layout_optimization"],
        replays=bool(chosen["triton.cudagraphs"]),
        users_pass=chosen["post_grad_custom_post_pass"],
    )
    settings = {name: value for name, value in _SETTINGS.items() if name in chosen}
    patches = {**options, **settings, "post_grad_custom_post_pass": preparation}
    patches["_post_fusion_custom_pass"] = chosen["_post_fusion_custom_pass"] or Combining()
    patches["joint_custom_post_pass"] = JointPass(chosen["joint_custom_post_pass"])
    # The backward graph is compiled now, while a failure can still leave both unfused.
    with inductor.functorch_config.patch(force_non_lazy_backward_lowering=True, donated_buffer=False):
        compiled: Any = inductor.compile_fx(
            graph, inputs, _compile_part, config_patches=patches, decompositions=decompositions.table()
        )
    return compiled


def _compile_part(*arguments: Any, **keywords: Any) -> Any:
    """No saved tensor is overwritten. Unless it is told so, AOTAutograd refuses `retain_graph=True`."""
    context = inductor.TracingContext.try_get()
    if context and context.fw_metadata:
        context.fw_metadata.bw_donated_idxs = []
    return inductor.compile_fx_inner(*arguments, **keywords)


@functools.cache
def _register() -> None:
    inductor.register_backend_for_device("ocl", Scheduling, Wrapper)
    inductor.register_device_op_overrides("ocl", inductor.CpuDeviceOpOverrides())
    module = torch.get_device_module("ocl")
    names = ("current_device", "set_device", "device_count", "is_available", "synchronize", "get_device_properties")
    members: dict[str, Any] = {
        name: staticmethod(getattr(module, name)) for name in (*names, "current_stream", "set_stream", "stream")
    }
    members["get_compute_capability"] = staticmethod(lambda device=None: 0)
    classes = {name: getattr(module, name) for name in ("device", "Event", "Stream")}
    classes["Worker"] = type("Worker", (), members)
    inductor.register_interface_for_device("ocl", type("Interface", (inductor.DeviceInterface,), members | classes))
