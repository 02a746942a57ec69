"""What a packed layer shows as its `weight`, for code that reads a layer's weight and does not call the layer."""

from collections.abc import Callable
from typing import Any, Self

import torch

from torch_ocl.quant.weights import PackedWeight, linear
from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.torch_internals import tree_leaves, tree_map_only

READ_ONLY = "A packed weight cannot be changed. Call torch_ocl.quant.dequantize_(model) first."


class DenseView(torch.Tensor):
    """The expanded weight or a view of it, with no memory. An op that needs its values expands it for that call."""

    read: Callable[[], torch.Tensor]
    packed: PackedWeight | None = None  # if this is the whole weight

    @classmethod
    def of(cls, packed: PackedWeight, dtype: torch.dtype) -> Self:
        view = cls(
            torch.empty(packed.shape, dtype=dtype, device="meta"), packed.device, lambda: packed.dequantize(dtype)
        )
        view.packed = packed
        view._is_param = True
        return view

    def __new__(cls, like: torch.Tensor, device: torch.device, read: Callable[[], torch.Tensor]) -> Self:
        view = torch_internals.make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        view.read = read
        return view

    def __repr__(self) -> str:  # type: ignore[override]
        return f"packed {self.read()!r}"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            if isinstance(args[0], cls):
                raise RuntimeError(READ_ONLY)
            args = args[0], args[1].read()
        elif function in (torch.Tensor.tolist, torch.Tensor.numpy):
            args = args[0].read(), *args[1:]
        elif function is torch.nn.functional.linear and not kwargs and (packed := getattr(args[1], "packed", None)):
            return linear(args[0], packed, *args[2:])
        with torch_internals.without_subclass_functions():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, declared = kwargs or {}, torch_internals.schema_of(op).arguments
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
        written = [given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]
        if any(isinstance(tensor, cls) for tensor in tree_leaves(written)):
            raise RuntimeError(READ_ONLY)
        if op.is_view and not torch_internals.has_kernel(op.name(), "CompositeImplicitAutograd"):
            return args[0]._viewed(lambda tensor: op(tensor, *args[1:], **kwargs))
        args, kwargs = tree_map_only(cls, lambda view: view.read(), (args, kwargs))
        return op(*args, **kwargs)

    def _viewed(self, view: Callable[[torch.Tensor], Any]) -> Any:
        """Views are of this class too, so that a write through one is refused and not lost."""
        like = view(torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta"))
        if isinstance(like, torch.Tensor):
            return DenseView(like, self.device, lambda: view(self.read()))
        return [self._viewed(lambda tensor, i=i: view(tensor)[i]) for i in range(len(like))]  # type: ignore[misc]
