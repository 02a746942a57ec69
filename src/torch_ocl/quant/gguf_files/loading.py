"""Builds an empty model from a GGUF header, checks it against the file and the device, and then fills it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from torch import nn
from tqdm.auto import tqdm
from transformers.utils.versions import require_version

from torch_ocl.gemm.packed import gguf_formats
from torch_ocl.quant import modules
from torch_ocl.quant.gguf_files import header as headers
from torch_ocl.quant.gguf_files.config import ROPE_FACTORS, architecture_of, config_of
from torch_ocl.quant.gguf_files.header import GgufError, Header, StoredTensor
from torch_ocl.quant.gguf_files.tokenizer import end_tokens, tokenizer_of
from torch_ocl.quant.weights import PackedWeight

_FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_PACKED = tuple(format.name for format in gguf_formats.FORMATS)
_EXPERTS = {"gate_up_proj": ("ffn_gate_exps", "ffn_up_exps"), "down_proj": ("ffn_down_exps",)}
PIECE_BYTES = 32 << 20  # of a tensor on the host at once


@dataclass(frozen=True)
class _Source:
    """Where one parameter comes from."""

    module: nn.Module
    name: str
    tensors: tuple[StoredTensor, ...]  # the experts' gate and up projections are two
    is_packed: bool = False

    def sizes(self, dtype: torch.dtype) -> list[int]:
        """Bytes on the device, for each buffer."""
        if self.is_packed:
            return [tensor.data.nbytes for tensor in self.tensors]
        return [sum(math.prod(tensor.shape) for tensor in self.tensors) * dtype.itemsize]


def load(path: Path, device: torch.device, dtype: torch.dtype | None, progress: bool) -> tuple[Any, Any]:
    require_version("transformers>=5.27", "Older versions convert GGUF tokenizers wrongly.")
    header = headers.read(path)
    dtype = dtype or (torch.bfloat16 if architecture_of(header).startswith("gemma") else torch.float16)
    model = _empty_model(header, dtype)
    sources = _sources(header, model)
    sizes = [size for source in sources for size in source.sizes(dtype)]
    _check_memory(header, sizes, device)
    tokenizer = tokenizer_of(header, model.config)
    _make_buffers(model, device)
    total = sum(tensor.data.nbytes for source in sources for tensor in source.tensors)
    with tqdm(total=total, desc=path.name, unit="B", unit_scale=True, disable=not progress) as bar:
        try:
            _Uploader(architecture_of(header), model.config, device, dtype, bar).fill(model, sources)
        except torch.OutOfMemoryError as error:  # sizes are rounded up, and other programs hold memory too
            raise _too_large(header, f"its weights need {_amount(sum(sizes))}, and {device} ran out") from error
    model.generation_config.eos_token_id = ends = end_tokens(header) or None
    if ends and model.generation_config.pad_token_id is None:
        model.generation_config.pad_token_id = ends[0]
    return model.eval(), tokenizer


def _empty_model(header: Header, dtype: torch.dtype) -> Any:
    try:
        config = config_of(header)
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    except GgufError:
        raise
    except Exception as error:  # transformers' checks raise many types
        raise GgufError(header.path, f"its header describes no valid model: {error!r:.300}") from error


def _sources(header: Header, model: Any) -> list[_Source]:
    (architecture,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture_of(header))
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    unused, sources = dict(header.tensors), []
    for full_name, parameter in model.named_parameters():  # a tied head is not among them
        owner, _, name = full_name.rpartition(".")
        if name in _EXPERTS:
            stored_names = [f"blk.{owner.split('.')[2]}.{part}.weight" for part in _EXPERTS[name]]
            shape = (len(parameter), parameter.shape[1] // len(stored_names), parameter.shape[2])
        else:
            stored_names, shape = [f"{names.get_name(owner)}.{name}"], tuple(parameter.shape)
        tensors = tuple(_taken(header, unused, stored_name, shape) for stored_name in stored_names)
        sources.append(_Source(model.get_submodule(owner), name, tensors))
    if others := sorted(unused.keys() - {ROPE_FACTORS}):
        raise GgufError(header.path, f"a {model.config.model_type} model has no place for its tensor {others[0]!r}")
    # A layer's experts are packed all together, or not at all.
    dense = {source.module for source in sources if source.name != "bias" and not _can_stay_packed(source)}
    return [replace(source, is_packed=source.name != "bias" and source.module not in dense) for source in sources]


def _taken(header: Header, unused: dict[str, StoredTensor], name: str, shape: tuple[int, ...]) -> StoredTensor:
    if (tensor := unused.pop(name, None)) is None:
        raise GgufError(header.path, f"it lacks the tensor {name!r}")
    if tensor.format not in _FLOATS and tensor.format not in _PACKED:
        known = ", ".join(map(str.upper, (*_FLOATS, *_PACKED)))
        raise GgufError(header.path, f"the tensor {name!r} has the block type {tensor.format.upper()}, not {known}")
    if shape not in (tensor.shape, (1, *tensor.shape)):  # a matrix of one row may be stored as a vector
        raise GgufError(
            header.path, f"the tensor {name!r} has the shape {tensor.shape}, where its header needs {shape}"
        )
    return replace(tensor, shape=shape, data=tensor.data.reshape(*shape[:-1], -1))


def _can_stay_packed(source: _Source) -> bool:
    has_packed_form = source.name in _EXPERTS or modules.can_pack(source.module)
    return has_packed_form and all(tensor.format in _PACKED for tensor in source.tensors)


def _check_memory(header: Header, sizes: list[int], device: torch.device) -> None:
    if device.type != "ocl":
        return
    ocl: Any = torch.get_device_module(device)
    allowed = ocl.mem_get_info(device)[1] * ocl.get_per_process_memory_fraction(device)
    free, largest = allowed - ocl.memory_allocated(device), ocl.get_device_properties(device).largest_buffer
    if sum(sizes) > free:
        raise _too_large(header, f"its weights need {_amount(sum(sizes))}, and {device} has {_amount(free)} free")
    if max(sizes) > largest:
        raise _too_large(
            header, f"a tensor needs {_amount(max(sizes))}, and {device}'s buffers hold {_amount(largest)}"
        )


def _too_large(header: Header, cause: str) -> torch.OutOfMemoryError:
    return torch.OutOfMemoryError(f"Cannot load {header.path}: {cause}. Take a smaller model, or one with fewer bits.")


def _amount(size: float) -> str:
    return tqdm.format_sizeof(size, "B")


def _make_buffers(model: Any, device: torch.device) -> None:
    """Rotary frequencies and the like are in no file. They are computed on the host, as `from_pretrained` does."""
    for module in model.modules():
        if names := [name for name, _ in module.named_buffers(recurse=False)]:
            for name in names:
                setattr(module, name, torch.empty_like(getattr(module, name), device="cpu"))
            model._init_weights(module)
            for name in names:
                setattr(module, name, getattr(module, name).to(device))


@dataclass(frozen=True)
class _Uploader:
    architecture: str
    config: Any
    device: torch.device
    dtype: torch.dtype
    bar: Any

    def fill(self, model: Any, sources: list[_Source]) -> None:
        experts: dict[nn.Module, list[PackedWeight]] = {}
        for source in sources:
            if not source.is_packed:
                setattr(source.module, source.name, nn.Parameter(self._dense(source.tensors)))
            elif source.name in _EXPERTS:
                experts.setdefault(source.module, []).extend(map(self._packed, source.tensors))
            else:
                modules.pack(source.module, self._packed(source.tensors[0]))
        for name, module in list(model.named_modules()):
            if module in experts:
                model.set_submodule(name, modules.PackedExperts(experts[module], module.act_fn, self.dtype))
        if self.config.tie_word_embeddings:
            table, head = model.get_input_embeddings(), model.get_output_embeddings()
            if isinstance(table, modules.PackedEmbedding):
                modules.pack(head, table.packed)
            head.weight = table.weight

    def _packed(self, tensor: StoredTensor) -> PackedWeight:
        blocks = torch.empty(tensor.data.shape, dtype=torch.uint8, device=self.device)
        for rows, piece in self._pieces(tensor):
            blocks.flatten(0, -2)[rows] = piece
        return PackedWeight(blocks, tensor.format, tensor.shape)

    def _dense(self, tensors: tuple[StoredTensor, ...]) -> torch.Tensor:
        shape = tensors[0].shape
        shape = shape if len(tensors) == 1 else (shape[0], len(tensors) * shape[1], shape[2])
        whole = torch.empty(shape, dtype=self.dtype, device=self.device)
        if len(tensors) == 1:
            self._expand(tensors[0], whole)
            return whole
        for tensor, part in zip(tensors, whole.chunk(len(tensors), 1), strict=True):
            for data, matrix in zip(tensor.data, part, strict=True):
                self._expand(replace(tensor, data=data), matrix)
        return whole

    def _expand(self, tensor: StoredTensor, destination: torch.Tensor) -> None:
        width = tensor.shape[-1]
        for rows, piece in self._pieces(tensor):
            if tensor.format in _FLOATS:
                values = piece.view(_FLOATS[tensor.format])
            else:
                values = PackedWeight(piece.to(self.device), tensor.format, (len(piece), width)).dequantize(
                    torch.float32
                )
            if self.architecture.startswith("gemma") and tensor.name.endswith("norm.weight"):
                values = values.float() - 1  # the model adds the one that the file already has
            destination.view(-1, width)[rows] = values.to(self.dtype)

    def _pieces(self, tensor: StoredTensor) -> Iterator[tuple[slice, torch.Tensor]]:
        """Copies of the bytes of some rows each, in transformers' order."""
        data, order = tensor.data.reshape(-1, tensor.data.shape[-1]), self._order(tensor)
        if order is not None and len(tensor.shape) == 1:  # a bias, whose "rows" are its elements
            data, order = data.reshape(len(order), -1)[order].reshape(1, -1), None
        step = max(1, PIECE_BYTES // data.shape[1])
        for start in range(0, len(data), step):
            rows = slice(start, start + step)
            piece = data[rows].copy() if order is None else data[order[rows]]
            yield rows, torch.from_numpy(piece)
            self.bar.update(piece.nbytes)

    def _order(self, tensor: StoredTensor) -> Any:
        """Llama's files keep each pair of rotated rows together, and transformers half a head apart."""
        if self.architecture != "llama" or tensor.name.split(".")[-2] not in ("attn_q", "attn_k"):
            return None
        return torch.arange(tensor.shape[0], device="cpu").view(-1, self.config.head_dim // 2, 2).mT.flatten().numpy()
