"""One of attention's three kernels, as its solvers and the find-db see it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from torch_ocl.attention.problem import DTYPES, LARGEST_HEAD, ROW_STEP, Attention
from torch_ocl.gemm import precision
from torch_ocl.plan import Settings, View
from torch_ocl.plan.layout import Shape, dense_strides, round_up
from torch_ocl.plan.settings import Precision
from torch_ocl.plan.specs import Memory
from torch_ocl.tuning.problem import Reader, Scratch, Tunable
from torch_ocl.tuning.ranker import FARTHEST

Role = Literal["forward", "query_gradient", "key_gradient"]


@dataclass(frozen=True)
class Operands:
    factors: Mapping[str, View]  # what the products read: readable, and not yet split
    unsplit: Mapping[str, View | None]  # the other tensors that have rows, such as the results and the bias
    others: Mapping[str, Any]  # the kernel's remaining arguments


@dataclass(frozen=True)
class Problem(Attention, Tunable):
    kind = "attention"
    has_workspace = False  # its planes are copies of its arguments

    role: Role

    def check(self) -> None:
        super().check()
        if self.dtype not in DTYPES or self.widest > LARGEST_HEAD:
            raise ValueError(f"fused attention takes float32, float16 or bfloat16, and head sizes up to {LARGEST_HEAD}")
        if self.heads % self.key_heads:
            raise ValueError("heads must be a multiple of key_heads")

    def level(self, settings: Settings) -> Precision:
        return precision.level(settings)

    @property
    def outer_tensors(self) -> int:
        return 1 if self.role == "forward" else 2

    @property
    def features(self) -> list[float]:
        """What changes a kernel's registers or local memory makes it another kernel, whose times say nothing."""
        roles = (self.role == "query_gradient", self.role == "key_gradient")
        kernel = (*roles, (self.widest - 1).bit_length(), self.dtype.itemsize, self.has_bias)
        groups, queries, keys = map(math.log2, (self.batch * self.heads, self.queries, self.keys))
        return [*(FARTHEST * trait for trait in kernel), 0.5 * groups, queries, keys, self.is_causal]

    @property
    def depth(self) -> int:
        return self.queries * self.heads // self.key_heads if self.role == "key_gradient" else self.keys

    @property
    def magnitude(self) -> float:
        """The forward pass gives averages. A gradient's terms vary widely, as the scratch logsumexp is only noise."""
        spread = math.sqrt(max(self.depth, 4))
        if self.role == "query_gradient":  # weights favour the keys that resemble the query, so its terms also drift
            return 2 * spread + self.depth / math.sqrt(round_up(self.head_size, ROW_STEP))
        return 1 if self.role == "forward" else spread

    def scratch(self) -> Scratch:
        tensors = self._scratch_tensors()
        query, key, result, *rest = tensors.values()
        factors: dict[str, View] = {
            name: tensors[name] for name in ("query", "key", "value", "grad_out") if name in tensors
        }
        others = {
            name: tensors.get(name) for name in ("logsumexp", "remainder", "expected", "query_draws", "key_draws")
        }
        unsplit: dict[str, View | None] = {"bias": None}
        if self.has_bias:
            unsplit["bias"] = tensors["bias"].expand((self.batch, self.heads, self.queries, self.keys))
        if self.role == "forward":
            unsplit |= {"out": result}
        elif self.role == "query_gradient":
            unsplit |= {"grad_query": result, "grad_bias": None, "out": tensors["out"]}
            unsplit |= {"whole_grad_out": tensors["grad_out"]}
        else:
            width = key.sizes[3]
            unsplit |= {"grad_key": result.narrow(3, 0, width)}
            unsplit |= {"grad_value": result.narrow(3, width, result.sizes[3] - width)}
        operands = Operands(factors, unsplit, others | {"scale": self._scratch_scale, "dropout": 0.0})
        return Scratch(query, key, result, operands, tuple(rest))

    def exact(self, index: Shape, read: Reader) -> float:
        batch, head, row, dim = index
        tensors, sharing = self._scratch_tensors(), self.heads // self.key_heads
        queries: Any
        keys: Any
        of_queries: tuple[Any, ...]
        of_keys: tuple[Any, ...]
        if self.role == "key_gradient":
            heads, queries = np.ix_(np.arange(head * sharing, (head + 1) * sharing), np.arange(self.queries))
            of_queries, of_keys, keys = (batch, heads, queries), (batch, head, row), row
        else:
            queries, keys = row, np.arange(self.keys)
            of_queries, of_keys = (batch, head, row), (batch, head // sharing, keys)

        def rows(name: str, places: tuple[Any, ...]) -> Any:
            dims = np.arange(tensors[name].sizes[3])
            return read(tensors[name], (*(np.expand_dims(place, -1) for place in places), dims))

        query, key, value = rows("query", of_queries), rows("key", of_keys), rows("value", of_keys)
        logits = self._scratch_scale * (query * key).sum(-1)
        if self.has_bias:
            logits = logits + read(tensors["bias"], (batch, 0, queries, keys))
        weights = np.exp(logits) * ((keys <= queries) | (not self.is_causal))
        if self.role == "forward":
            return float((weights * value[..., dim]).sum() / weights.sum())
        weights = weights / np.exp(read(tensors["logsumexp"], of_queries))
        if self.has_bias:
            weights = weights / np.exp2(read(tensors["remainder"], of_queries))
        grad_out = rows("grad_out", of_queries)
        if self.role == "query_gradient":
            expected, factor = (grad_out * rows("out", of_queries)).sum(), key
        elif dim < key.shape[-1]:
            expected, factor = read(tensors["expected"], of_queries), query
        else:
            return float((weights * grad_out[..., dim - key.shape[-1]]).sum())
        slopes = weights * ((grad_out * value).sum(-1) - expected)
        return float(self._scratch_scale * (slopes * factor[..., dim]).sum())

    @property
    def _scratch_scale(self) -> float:
        """A sharp softmax keeps the forward pass's averages far from zero."""
        return (9 if self.role == "forward" else 1) / math.sqrt(round_up(self.head_size, ROW_STEP))

    def _scratch_tensors(self) -> dict[str, View]:
        """The key's and the value's gradients lie side by side, as one result."""
        queries, keys = (self.batch, self.heads, self.queries), (self.batch, self.key_heads, self.keys)
        head, value = round_up(self.head_size, ROW_STEP), round_up(self.value_size, ROW_STEP)
        result = {
            "forward": (*queries, value),
            "query_gradient": (*queries, head),
            "key_gradient": (*keys, head + value),
        }
        shapes: dict[str, Shape] = {"query": (*queries, head), "key": (*keys, head), "result": result[self.role]}
        shapes |= {"value": (*keys, value), "logsumexp": queries}
        if self.has_bias:
            shapes |= {"bias": (self.batch, 1, self.queries, self.keys), "remainder": queries}
        if self.role != "forward":
            shapes |= {"grad_out": (*queries, value), "out": (*queries, value), "expected": queries}
        return {
            name: View(Memory(slot), self.dtype if len(sizes) == 4 else torch.float32, sizes, dense_strides(sizes))
            for slot, (name, sizes) in enumerate(shapes.items())
        }
