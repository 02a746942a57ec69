"""Which ops reach the key set."""

import functools

import torch

from torch_ocl.dispatch.fallback.causes import READS_HOST_MEMORY
from torch_ocl.dispatch.schemas import aten_names
from torch_ocl.runtime import torch_internals

# Allocation and copies, which the core or PyTorch's composites serve below the key set. Views are there too.
_OUTSIDE_KEY_SET = aten_names(
    "empty empty_strided empty_like empty_permuted new_empty new_empty_strided",
    "resize_ resize_as_ set_ is_set_to _unsafe_view _efficientzerotensor",
    "unsafe_split unsafe_split_with_sizes lift is_same_size",
    "copy_ _to_copy clone _copy_from _copy_from_and_resize _local_scalar_dense",
    "is_pinned _pin_memory record_stream _has_same_storage_numel _new_zeros_with_same_feature_meta",
    "dense_dim sparse_dim is_coalesced _assert_tensor_metadata",
)
# Implicit composites that CUDA overrides, so that they have a derivative formula which a planner's result can use.
_HAVE_OWN_DERIVATIVE = frozenset({"aten::_fused_rms_norm"})


def routed_ops() -> list[str]:
    """The aten overloads that get our kernel by name.

    A catch-all alone would lose to PyTorch's explicit composites. An implicit composite is left alone, because
    overriding it loses its gradient, unless the CPU overrides it too: then it has a derivative formula of its own.
    """
    having, composites = torch_internals.ops_with_kernel, _explicit_composites()
    implicit = set(having("CompositeImplicitAutograd"))
    names = composites - implicit | set(having("CPU")) | set(filter(_is_overridden, implicit))
    return sorted(name for name in names if name.startswith("aten::") and not is_outside_key_set(name))


def sparse_ops(family: str) -> list[str]:
    """The overloads of "Sparse" or "SparseCsr" in which a catch-all would lose to a composite for dense tensors."""
    names = _explicit_composites().intersection(torch_internals.ops_with_kernel(f"{family}CPU"))
    return [name for name in names if name.startswith("aten::")]


@functools.cache
def _explicit_composites() -> set[str]:
    having = torch_internals.ops_with_kernel
    return {*having("CompositeExplicitAutograd"), *having("CompositeExplicitAutogradNonFunctional")}


def is_routed(name: str) -> bool:
    """Whether calls of an overload reach the key set, by name or through the catch-all."""

    def has(*keys: str) -> bool:
        return any(torch_internals.has_kernel(name, key) for key in keys)

    is_composite = has("CompositeImplicitAutograd")
    if name.startswith("aten::"):
        return not is_outside_key_set(name) and (has("CPU") or _is_overridden(name) or not is_composite)
    return not is_composite and not has(
        "PrivateUse1", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"
    )


def _is_overridden(name: str) -> bool:
    return name in _HAVE_OWN_DERIVATIVE or name.partition(".")[0] in READS_HOST_MEMORY


def is_outside_key_set(name: str) -> bool:
    base_name, _, overload = name.partition(".")
    if base_name in _OUTSIDE_KEY_SET:
        return True
    if base_name.endswith("_"):
        return torch.Tag.inplace_view in torch_internals.op_tags(base_name, overload)
    returns = torch_internals.schema(base_name, overload).returns
    return any(result.alias_info and not result.alias_info.is_write for result in returns)
