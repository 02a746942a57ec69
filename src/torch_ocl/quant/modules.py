"""Layers whose weights stay packed. They are subclasses of PyTorch's, so that other libraries know them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from torch_ocl.quant.dense_view import READ_ONLY, DenseView
from torch_ocl.quant.weights import PackedWeight, embedding, expert_linear, linear


class PackedModule(nn.Module):
    """Holds the parameter `blocks`, which is "weight" in a state dict. `weight` reads as the expanded tensor."""

    blocks: nn.Parameter
    format: str
    weight_shape: tuple[int, ...]
    _empty: torch.Tensor

    def __init__(self, weight: PackedWeight, dtype: torch.dtype | None = None) -> None:
        nn.Module.__init__(self)
        self._hold(weight, dtype)

    def _hold(self, weight: PackedWeight, dtype: torch.dtype | None) -> None:
        blocks = weight.blocks
        self.blocks = blocks if isinstance(blocks, nn.Parameter) else nn.Parameter(blocks, requires_grad=False)
        self.format, self.weight_shape = weight.format, tuple(weight.shape)
        # It follows `.to(dtype)`, which passes over the blocks.
        self.register_buffer("_empty", torch.empty(0, dtype=dtype, device=blocks.device), persistent=False)

    @property
    def packed(self) -> PackedWeight:
        return PackedWeight(self.blocks, self.format, self.weight_shape)

    @property
    def weight(self) -> torch.Tensor:
        if torch.compiler.is_compiling():  # where it costs nothing unless its values are used
            return self.packed.dequantize(self._empty.dtype)
        return DenseView.of(self.packed, self._empty.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, DenseView) and value.packed and value.shape == self.weight_shape:  # a tie
            self._hold(value.packed, self._empty.dtype)
        else:
            raise RuntimeError(READ_ONLY)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # Under the usual name, an unpacked model refuses the blocks, and does not just miss a key.
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = destination.pop(f"{prefix}blocks")
        destination[f"{prefix}weight_format"] = torch.tensor(
            list(self.format.encode()), dtype=torch.uint8, device="cpu"
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        # Several formats have the same size, so shapes cannot tell them apart.
        stated, blocks = state_dict.pop(f"{prefix}weight_format", None), state_dict.pop(f"{prefix}weight", None)
        if blocks is not None:
            format = "not packed" if stated is None else bytes(stated.tolist()).decode()
            if format != self.format:
                *_, errors = more
                errors.append(f"{prefix}weight is {format} in the checkpoint, and {self.format} in the model")
                return
            state_dict[f"{prefix}blocks"] = blocks
        super()._load_from_state_dict(state_dict, prefix, *more)

    def extra_repr(self) -> str:
        return ", ".join(filter(None, (super().extra_repr(), f"format={self.format}")))


class PackedLinear(PackedModule, nn.Linear):
    """`input_order` gives the input that each packed column multiplies, where a file has its own order."""

    def __init__(
        self,
        weight: PackedWeight,
        bias: torch.Tensor | None = None,
        dtype: torch.dtype | None = None,
        input_order: torch.Tensor | None = None,
    ) -> None:
        super().__init__(weight, dtype or (None if bias is None else bias.dtype))
        self.out_features, self.in_features = weight.shape
        is_ready = bias is None or isinstance(bias, nn.Parameter)
        self.register_parameter("bias", bias if is_ready else nn.Parameter(bias))  # type: ignore[arg-type]
        self.register_buffer("input_order", input_order, persistent=False)

    @property
    def weight(self) -> torch.Tensor:  # type: ignore[override]
        stored, order = super().weight, self._buffers.get("input_order")
        if order is None:
            return stored
        return DenseView(stored, stored.device, lambda: stored.index_select(1, order.argsort()))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        order = self._buffers.get("input_order")
        return linear(input if order is None else input.index_select(-1, order), self.packed, self.bias)


class PackedEmbedding(PackedModule, nn.Embedding):  # type: ignore[override]
    def __init__(self, weight: PackedWeight, dtype: torch.dtype | None = None) -> None:
        super().__init__(weight, dtype)
        self.num_embeddings, self.embedding_dim = weight.shape
        self.padding_idx, self.max_norm, self.norm_type = None, None, 2.0
        self.scale_grad_by_freq = self.sparse = False

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = embedding(input, self.packed, self._empty.dtype)
        scale = getattr(self, "embed_scale", None)  # Gemma's is a tensor, and BART's a number
        return rows if scale is None else rows * (scale.to(rows.dtype) if torch.is_tensor(scale) else scale)


class PackedExperts(nn.Module):
    """Gated experts, called as transformers calls its own.

    `weights` are the gate, up and down projections, each (experts, outputs, inputs). The first two may come as one.
    """

    def __init__(
        self,
        weights: Sequence[PackedWeight],
        activation: Callable[[torch.Tensor], torch.Tensor],
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.projections: Any = nn.ModuleList(PackedModule(weight, dtype) for weight in weights)
        self.num_experts, self.act_fn = weights[0].shape[0], activation

    def forward(self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> Any:
        *first, down = (projection.packed for projection in self.projections)
        products = [expert_linear(hidden_states[:, None], weight, top_k_index) for weight in first]
        gate, up = products if len(products) == 2 else products[0].chunk(2, -1)
        results = expert_linear(self.act_fn(gate) * up, down, top_k_index)
        return (results * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


def can_pack(module: nn.Module) -> bool:
    """Only layers whose forward pass we know."""
    if isinstance(module, nn.Embedding):
        is_known = type(module) is nn.Embedding or type(module).__name__.endswith("ScaledWordEmbedding")
        is_known &= module.max_norm is None
    else:
        is_known = type(module) in (nn.Linear, nn.modules.linear.NonDynamicallyQuantizableLinear)
    return is_known and "weight" in module._parameters


def pack(module: Any, weight: PackedWeight) -> None:
    """Gives a layer this weight in place of its own. The object stays, with its hooks and all that refers to it."""
    dtype = module._parameters.pop("weight").dtype
    module._dense_class = type(module)
    module.__class__ = PackedLinear if isinstance(module, nn.Linear) else PackedEmbedding
    module._hold(weight, dtype)


def unpack(module: Any, weight: nn.Parameter) -> None:
    del module.blocks, module.format, module.weight_shape, module._empty
    module._buffers.pop("input_order", None)
    plain = nn.Linear if isinstance(module, nn.Linear) else nn.Embedding
    module.__class__ = vars(module).pop("_dense_class", plain)
    module.weight = weight
