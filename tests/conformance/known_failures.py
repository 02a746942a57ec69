"""Every case that is known not to be right, with its cause. One that starts to pass fails the run."""

from typing import NamedTuple

import torch

from conformance.results import DTYPES


class Known(NamedTuple):
    names: tuple[str, ...]
    status: str
    cause: str
    dtypes: tuple[str, ...] = DTYPES
    device: str = ""  # a part of its name, for a failure that depends on one device's rounding
    cpu: str = ""  # torch's vector instructions, for one that depends on the reference's rounding


KNOWN = [
    Known(
        ("nn.CTCLoss",),
        "wrong",
        "The CPU is wrong: it misplaces the rows of concatenated targets that are not contiguous.",
        ("float32", "float64"),
    ),
    Known(
        ("nn.functional.scaled_dot_product_attention",),
        "wrong",
        "Fused attention finds gradients from its 16-bit output, and is as far off as the CPU's fused kernel. "
        "For inputs with gaps the CPU takes an unfused path that is five times closer.",
        ("bfloat16", "float16"),
    ),
    Known(
        ("special.bessel_j0", "special.bessel_y1"),
        "wrong",
        "The CPU is wrong: it is up to 8e-7 from SciPy's values, and the device within 1e-15.",
        ("float64",),
    ),
    Known(
        ("nn.functional.linear_cross_entropy.chunked", "nn.functional.linear_cross_entropy.chunked_none"),
        "wrong",
        "Unless given `acc_dtype`, PyTorch's own Python code sums in 16 bits on any device but the CPU and CUDA.",
        ("bfloat16", "float16"),
    ),
    Known(
        ("nn.TransformerEncoder",),
        "wrong",
        "On PoCL, rounding puts one ReLU's input on the other side of zero in two samples, which changes a gradient.",
        ("bfloat16",),
        "pthread",
    ),
    Known(
        ("nn.functional.normalize",),
        "wrong",
        "With AVX-512, the CPU rounds one power twice, and so happens to cancel two terms of 33 in a gradient. The "
        "device rounds that power correctly, and leaves 0.25.",
        ("bfloat16",),
        cpu="AVX512",
    ),
]


def find(result):
    cpu = torch.backends.cpu.get_cpu_capability()
    here = (failure for failure in KNOWN if failure.device in result.device and failure.cpu in cpu)
    return next((failure for failure in here if result.name in failure.names and result.dtype in failure.dtypes), None)


def surprise(result):
    """Why a result fails the run, if it does."""
    known = find(result)
    if result.status == "right":
        # A capped run may have left out the samples that fail.
        return "passes, but is listed as a known failure" if known and result.trials and result.cap is None else None
    if known and known.status == result.status:
        return None
    return f"{result.status}: " + "\n    ".join(result.problems)
