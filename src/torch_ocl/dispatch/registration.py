"""Every registration with PyTorch."""

import sys
from types import ModuleType
from typing import Any

import torch

from torch_ocl.runtime import devices
from torch_ocl.runtime.native import core

# Allocation and copies, which the core or PyTorch's composites serve below the key set. Views are there too.
_OUTSIDE_KEY_SET = frozenset(
    f"aten::{name}"
    for name in (
        *("empty", "empty_strided", "empty_like", "empty_permuted", "new_empty", "new_empty_strided"),
        *("resize_", "resize_as_", "set_", "is_set_to", "_unsafe_view", "_efficientzerotensor"),
        *("unsafe_split", "unsafe_split_with_sizes", "lift", "_lazy_clone", "is_same_size"),
        *("copy_", "_to_copy", "clone", "_copy_from", "_copy_from_and_resize", "_local_scalar_dense"),
        *("is_pinned", "_pin_memory", "record_stream", "_has_same_storage_numel", "_new_zeros_with_same_feature_meta"),
    )
)


def register(device_module: ModuleType, backend_module: ModuleType) -> None:
    torch.utils.rename_privateuse1_backend("ocl")
    core.register_device(lambda: len(devices.all_devices()), devices.start, _resolve)
    torch._register_device_module("ocl", device_module)
    sys.modules["torch.backends.ocl"] = vars(torch.backends)["ocl"] = backend_module
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    core.register_native_ops()
    core.register_routed_ops([name.removeprefix("aten::") for name in routed_ops()])


def routed_ops() -> list[str]:
    """The aten overloads that get our kernel by name.

    A catch-all alone would lose to PyTorch's explicit composites. An implicit composite is left alone, because
    overriding it loses its gradient.
    """
    having = torch._C._dispatch_get_registrations_for_dispatch_key
    names = {*having("CPU"), *having("CompositeExplicitAutograd"), *having("CompositeExplicitAutogradNonFunctional")}
    names -= set(having("CompositeImplicitAutograd"))
    return sorted(name for name in names if name.startswith("aten::") and not is_outside_key_set(name))


def is_outside_key_set(name: str) -> bool:
    base_name, _, overload = name.partition(".")
    if base_name in _OUTSIDE_KEY_SET:
        return True
    if base_name.endswith("_"):
        return torch.Tag.inplace_view in torch._C._get_operation_overload(base_name, overload)[2]
    returns = torch._C._get_schema(base_name, overload).returns
    return any(each.alias_info and not each.alias_info.is_write for each in returns)


def _resolve(*call: Any) -> Any:
    from torch_ocl.dispatch import router  # with the planners, which `import torch_ocl` need not wait for

    return router.resolve(*call)
