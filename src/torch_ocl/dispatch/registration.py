"""Every registration with PyTorch."""

import functools
import itertools
import pkgutil
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from torch_ocl.dispatch.fallback.causes import keep_on_cpu
from torch_ocl.dispatch.routed_ops import routed_ops, sparse_ops
from torch_ocl.runtime import devices, torch_internals
from torch_ocl.runtime.available_memory import available_memory
from torch_ocl.runtime.native import core
from torch_ocl.runtime.untraced import untraced

# PyTorch's kernels for these touch a nested tensor's data only through other ops, so they serve any device.
_NESTED_AS_ON_CPU = (
    *("_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets", "values", "unbind.int"),
    *("_to_copy", "clone", "copy_", "detach", "empty_like", "add.Tensor", "linear", "relu", "gelu", "native_dropout"),
)
# An implicit composite is replaced under autograd's key too, so that its parts still record their gradients.
_COMPOSITE_KEYS = ("PrivateUse1", "AutogradPrivateUse1")
_RESHAPE = torch.ops.aten._reshape_from_tensor.default
_NESTED_OF_OUR_OWN = {
    "to_padded_tensor": "nested:to_padded_tensor",
    "native_layer_norm": "nested:native_layer_norm",
    "_native_multi_head_attention": "transformer:multi_head_attention",
    "_transformer_encoder_layer_fwd": "transformer:encoder_layer",
}

_catch_alls = torch.library.Library("_", "IMPL")  # its registrations last as long as it does
_collectives = torch.library.Library("c10d", "IMPL")
_aten = torch.library.Library("aten", "IMPL")


def register(device_module: ModuleType, backend_module: ModuleType) -> None:
    torch.utils.rename_privateuse1_backend("ocl")
    count_devices = untraced(lambda: len(devices.all_devices()))
    callbacks = (devices.start, _resolve, _is_thread_alive, available_memory)
    core.register_device(count_devices, *map(untraced, callbacks))
    torch_internals.register_device_module("ocl", device_module)
    sys.modules["torch.backends.ocl"] = vars(torch.backends)["ocl"] = backend_module
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    core.register_native_ops()
    core.register_autocast()
    core.register_graph_class(device_module.Graph)
    core.register_routed_ops([name.removeprefix("aten::") for name in routed_ops()])
    _catch_alls.fallback(_refuse_quantized, "QuantizedPrivateUse1")
    _register_sparse()
    _register_attention()
    _register_nested()
    _register_recurrent()
    _download_shape()


def wrap_collectives(kernels: Mapping[str, Callable[..., Any]]) -> None:
    """Replaces c10d's kernels for the device. Each new one receives the old as its first argument."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is overridden
        for name, kernel in kernels.items():
            # Called with the GIL, it would deadlock: Gloo's worker takes the GIL under the lock of its queue.
            stock = core.present_kernel(f"c10d::{name}")
            _collectives.impl(name, functools.partial(kernel, stock), "PrivateUse1")


def _refuse_quantized(op: torch_internals.OpOverload, /, *_: Any, **__: Any) -> None:
    raise keep_on_cpu(op.name(), "quantized")


def _register_sparse() -> None:
    @untraced
    def call(family: str, op: str | torch_internals.OpOverload, /, *arguments: Any, **keywords: Any) -> Any:
        from torch_ocl.dispatch import sparse  # with the planners, which `import torch_ocl` need not wait for

        return sparse.call(family, op if isinstance(op, str) else op.name(), arguments, keywords)

    for family in ("Sparse", "SparseCsr"):
        _catch_alls.fallback(functools.partial(call, family), f"{family}PrivateUse1")
        for name in sparse_ops(family):
            torch_internals.add_kernel(_aten, name, f"{family}PrivateUse1", functools.partial(call, family, name))


def _register_attention() -> None:
    core.register_attention_choice()
    # Under vmap the question has no rule of its own, and only the formula in plain ops can be batched.
    _aten.impl("_fused_sdp_choice", lambda *_, **__: SDPBackend.MATH.value, "FuncTorchBatched")


def _register_nested() -> None:
    """`nn.TransformerEncoder` nests its input in eval mode, whatever the device."""

    def borrowed(name: str, key: str) -> Callable[..., Any]:
        keys = torch.DispatchKeySet(torch_internals.parse_dispatch_key(key))
        return functools.partial(torch.library.get_kernel(f"aten::{name}", key).call_boxed, keys)

    def call(target: str, /, *arguments: Any) -> Any:
        return pkgutil.resolve_name(f"torch_ocl.ops.attention.{target}")(*arguments)

    view_from_buffer = borrowed("_nested_view_from_buffer", "CPU")

    def view_with_host_layout(buffer: torch.Tensor, *layout: torch.Tensor) -> torch.Tensor:
        return view_from_buffer(buffer, *(part.cpu() for part in layout))

    _aten.impl("_nested_view_from_buffer", view_with_host_layout, "PrivateUse1")
    for name in _NESTED_AS_ON_CPU:
        _aten.impl(name, borrowed(name, "NestedTensorCPU"), "NestedTensorPrivateUse1")
    for name, target in _NESTED_OF_OUR_OWN.items():
        _aten.impl(name, functools.partial(call, target), "NestedTensorPrivateUse1")


def _register_recurrent() -> None:
    @untraced
    def call(mode: str, form: str, /, *arguments: Any) -> Any:
        from torch_ocl.ops.layers.recurrent import network  # which `import torch_ocl` need not wait for

        return getattr(network, form)(mode, *arguments)

    for mode, key in itertools.product(("rnn_tanh", "rnn_relu", "lstm", "gru"), _COMPOSITE_KEYS):
        _aten.impl(f"{mode}.input", functools.partial(call, mode, "padded"), key)
        _aten.impl(f"{mode}.data", functools.partial(call, mode, "packed"), key)


def _download_shape() -> None:
    """PyTorch's composite reads it from the host, on whichever device it is."""
    for key in _COMPOSITE_KEYS:
        _aten.impl("_reshape_from_tensor", lambda x, shape: _RESHAPE.decompose(x, shape.cpu()), key)


def _is_thread_alive(native_id: int) -> bool:
    return any(thread.native_id == native_id for thread in threading.enumerate())


def _resolve(*call: Any) -> Any:
    from torch_ocl.dispatch import router  # with the planners, which `import torch_ocl` need not wait for

    return router.resolve(*call)
