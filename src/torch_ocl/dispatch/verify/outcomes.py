"""What a call produced, less the parts that PyTorch leaves to each device."""

from typing import Any

import torch

from torch_ocl.dispatch.schemas import Op, aten_names

Outcome = dict[str, torch.Tensor]

# Only the first result means the same everywhere. The rest are for the op's own backward, or uninitialised.
_FIRST_RESULT_ONLY = aten_names(
    "_embedding_bag _embedding_bag_forward_only _ctc_loss log_sigmoid_forward",
    "multilabel_margin_loss_forward _batch_norm_no_update _native_batch_norm_legit_no_training",
    "_scaled_dot_product_fused_attention_overrideable",
) | {"ocl::attention"}
# Among equal values any index may be chosen, so the values that the indices point at are compared.
_BREAK_TIES_FREELY = aten_names("topk sort kthvalue median nanmedian mode")
# A result exists only when its flag is set.
_OPTIONAL_RESULTS = {"return_inverse": 1, "return_counts": 2}


def outcome(op: Op, values: list[Any], returned: Any) -> Outcome:
    """The results and changed arguments of a call on host tensors, by a name for each."""
    arguments = {argument.name: value for argument, value in zip(op.arguments, values, strict=True)}
    results = list(returned) if len(op.schema.returns) > 1 else [returned] * len(op.schema.returns)
    if op.destinations and not results:
        results = [values[index] for index in op.destinations]
    named = {f"result {index}": result for index, result in enumerate(_defined(op, arguments, results))}
    named |= {op.arguments[index].name: values[index] for index in op.mutated if index not in op.destinations}
    flat: Outcome = {}
    for name, value in named.items():
        items = {f"{name}[{i}]": item for i, item in enumerate(value)} if isinstance(value, list) else {name: value}
        flat |= {label: torch.as_tensor(item, device="cpu") for label, item in items.items() if item is not None}
    return {label: tensor.to_dense() for label, tensor in flat.items()}


def _defined(op: Op, arguments: dict[str, Any], results: list[Any]) -> list[Any]:
    is_batch_norm_in_eval = "batch_norm" in op.base_name and arguments.get("training") is False
    is_unreduced_loss = op.base_name.startswith("aten::nll_loss") and arguments.get("reduction") == 0
    if op.base_name in _FIRST_RESULT_ONLY or is_batch_norm_in_eval or is_unreduced_loss:
        return results[:1]
    if op.base_name in _BREAK_TIES_FREELY and len(results) == 2 and not arguments.get("stable"):
        return _by_value(arguments, *results)
    wanted = dict(enumerate(arguments.get("output_mask", ())))
    wanted |= {position: arguments[flag] for flag, position in _OPTIONAL_RESULTS.items() if flag in arguments}
    return [result if wanted.get(position, True) else None for position, result in enumerate(results)]


def _by_value(arguments: dict[str, Any], values: torch.Tensor, indices: torch.Tensor) -> list[Any]:
    source, dim = arguments["self"], arguments["dim"]
    try:
        chosen = source.gather(dim, indices if indices.ndim == source.ndim else indices.unsqueeze(dim))
    except (RuntimeError, IndexError):  # wrong indices, which the comparison will then show
        return [values, indices]
    return [tensor if arguments.get("sorted", True) else tensor.sort(dim).values for tensor in (values, chosen)]
