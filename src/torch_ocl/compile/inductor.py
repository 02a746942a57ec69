"""Every private name that we take from Dynamo and Inductor, so that a release which changes one is followed here."""

from typing import Any

from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._inductor import config, custom_graph_pass, ir, list_mode_options
from torch._inductor.codegen.common import BackendFeature, register_backend_for_device, register_device_op_overrides
from torch._inductor.codegen.cpu_device_op_overrides import CpuDeviceOpOverrides
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import decompositions
from torch._inductor.lowering import broadcast_tensors, fallback_handler, lowerings
from torch._inductor.scheduler import BaseScheduling
from torch._inductor.virtualized import V, ops
from torch.utils._python_dispatch import _disable_current_modes as without_tracing

CustomSchedulerPass: Any = getattr(custom_graph_pass, "CustomSchedulerPass", object)  # torch 2.11 takes any callable

__all__ = [
    "BackendFeature",
    "BaseScheduling",
    "CpuDeviceOpOverrides",
    "CustomGraphPass",
    "CustomSchedulerPass",
    "DeviceInterface",
    "PythonWrapperCodegen",
    "SubgraphPythonWrapperCodegen",
    "TracingContext",
    "V",
    "broadcast_tensors",
    "compile_fx",
    "compile_fx_inner",
    "config",
    "decompositions",
    "enable_python_dispatcher",
    "fallback_handler",
    "functorch_config",
    "ir",
    "list_mode_options",
    "lowerings",
    "ops",
    "register_backend_for_device",
    "register_device_op_overrides",
    "register_interface_for_device",
    "without_tracing",
]


def opaque_call(text: str, dtype: Any, *operands: Any) -> Any:
    """A value that Inductor passes on unread, and that it may compute again for each use."""
    value = ops.inline_asm_elementwise(*operands, asm=text, dtype=dtype)
    # Where the handler counts ops, torch 2.16 would see this one and store every value that has two uses.
    vars(V.get_ops_handler()).get("_used_ops", set()).discard("inline_asm_elementwise")
    return value
