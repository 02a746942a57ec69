"""Trials from op_db: results, changed arguments, gradients, and in-place and out= forms."""

import functools

import torch
from support import tensors

from conformance.trials import Trial, attempt, gradients, refusal, spread

UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# As on CUDA, these positions of (input, *args) stay on the CPU.
HOST_ARGUMENTS = {"tensor_split": 1}
# These may point at any of several equal values. With the position of `dim` in (input, *args).
BREAK_TIES_FREELY = {
    "topk": 2,
    "kthvalue": 2,
    "mode": 1,
    "median": 1,
    "nanmedian": 1,
    "sort": 1,
    "argsort": 1,
    "msort": 1,
}
# The signs of their vectors are free, and so is the basis where values are equal.
CHOOSE_VECTORS_FREELY = {"linalg.eigh", "linalg.svd", "svd"}
# The CPU fails to resize an empty out= tensor for these.
NEED_SIZED_OUT = {"normal"}
# The CPU ignores an out= tensor's strides for these, so its functional result is the reference.
WRONG_OUT_ON_CPU = {"native_batch_norm", "_native_batch_norm_legit", "nn.functional.avg_pool3d", "narrow_copy"}


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db if not info.name.startswith("jiterator")}  # those need CUDA


def supports(info, dtype):
    return dtype in info.supported_dtypes("cpu")


def trials(info, dtype, cap):
    is_smooth = dtype.is_floating_point or dtype.is_complex
    has_gradient = info.supports_autograd and is_smooth and dtype in info.supported_backward_dtypes("cpu")
    samples = spread(info.sample_inputs("cpu", dtype, requires_grad=has_gradient), cap)
    for sample in samples:
        yield _trial(info, sample, dtype, has_gaps=False)
    for sample in spread(samples, (len(samples) + 2) // 3):
        if all(tensor.layout == torch.strided for tensor in tensors((sample.input, sample.args, sample.kwargs))):
            yield _trial(info, sample.noncontiguous(), dtype, has_gaps=True)
    if dtype == torch.float32 and info.error_inputs_func:
        for error in info.error_inputs("cpu"):
            yield refusal(error.error_regex, functools.partial(_call_with_aliases, info, error.sample_input))


def _trial(info, sample, dtype, has_gaps):
    outcome = functools.partial(_outcome, info, sample, dtype, has_gaps)
    return Trial(lambda: "non-contiguous " * has_gaps + sample.summary(), outcome, info.name not in UNINITIALISED)


def arguments(info, sample, side):
    kept = HOST_ARGUMENTS.get(info.name)
    args = [argument if at == kept else side.move(argument) for at, argument in enumerate((sample.input, *sample.args))]
    return args, side.move(sample.kwargs) | ({"device": side.device} if info.is_factory_function else {})


def _call_with_aliases(info, sample, side):
    """Some arguments are wrong because they share memory, which must survive the move."""
    args, kwargs = arguments(info, sample, side)
    storages = {}
    with torch.no_grad():
        for given, copy in zip(tensors((sample.input, sample.args, sample.kwargs)), tensors((args, kwargs))):  # noqa: B905
            if given.layout == torch.strided and given.numel():
                storage = storages.setdefault(given.untyped_storage().data_ptr(), copy.untyped_storage())
                copy.set_(storage, copy.storage_offset(), copy.shape, copy.stride())
    return info(*args, **kwargs)


def _outcome(info, sample, dtype, has_gaps, side):
    args, kwargs = arguments(info, sample, side)
    result = info(*args, **kwargs)
    inputs, outputs = tensors((args, kwargs)), tensors(result)
    found = {"result": result, "arguments": inputs}
    found["gradients"] = gradients(sample.output_process_fn_grad(result), inputs, dtype)
    with torch.no_grad():
        if info.inplace_variant and not sample.broadcasts_input and outputs[0].dtype == side.dtype(dtype):
            fresh_args, fresh_kwargs = arguments(info, sample, side)
            found["in place"] = attempt(info.inplace_variant, *fresh_args, **fresh_kwargs)
        if info.supports_out and outputs:
            fresh_args, fresh_kwargs = arguments(info, sample, side)
            outs = [_destination(output, has_gaps or info.name in NEED_SIZED_OUT) for output in outputs]
            out = outs[0] if isinstance(result, torch.Tensor) else outs
            returned = attempt(info, *fresh_args, **fresh_kwargs | {"out": out})
            if info.name in WRONG_OUT_ON_CPU and side.device == "cpu":
                outs = outputs
            found["out"] = returned if isinstance(returned, str) else outs
        if info.name in BREAK_TIES_FREELY and not kwargs.get("stable"):
            forget_ties(info.name, found, args, kwargs)
        if info.name in CHOOSE_VECTORS_FREELY:
            forget_vectors(info.name, found)
    return found


def _destination(result, has_gaps):
    if not has_gaps:
        return torch.empty(0, dtype=result.dtype, device=result.device)
    return torch.full((*result.shape, 2), 7).to(result.dtype).to(result.device)[..., 1]


def forget_ties(name, found, args, kwargs):
    """Replaces indices by the values that they point at, and a gradient by its values in order."""
    source, position = torch.atleast_1d(args[0].cpu()), BREAK_TIES_FREELY[name]
    dim = kwargs.get("dim", args[position] if len(args) > position else 0 if name == "msort" else -1)
    for form in ("result", "out"):
        parts = tensors(found.get(form))
        if len(parts) == 2 or parts and name == "argsort":
            *found[form], indices = parts
            at = indices.cpu() if indices.ndim == source.ndim else indices.cpu().unsqueeze(dim)
            found[f"{form} at indices"] = source.gather(dim, at)
    if name.endswith("median") and isinstance(found["result"], torch.Tensor):
        return  # of all elements, with a gradient that ties share
    found["gradients"] = [gradient.cpu().sort(dim).values for gradient in found["gradients"] or ()]


def forget_vectors(name, found):
    """Replaces vectors by their inner products and the matrix that they give back. Their layout is still compared."""
    for form in ("result", "out"):
        if not (parts := tensors(found.get(form))):
            continue
        values = parts[name != "linalg.eigh"]
        vectors = [part for part in parts if part is not values]
        found[form] = [torch.zeros_like(part) if part is not values else part for part in parts]
        if all(part.ndim > values.ndim for part in vectors):
            u, v = vectors[0].cpu(), vectors[-1].cpu().mH if name == "linalg.svd" else vectors[-1].cpu()
            size = values.shape[-1]
            product = u[..., :size] * values.cpu().unsqueeze(-2) @ v[..., :size].mH
            found[f"{form} multiplied"] = [u.mH @ u, v.mH @ v, product]
