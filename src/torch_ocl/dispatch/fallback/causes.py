"""Why an op runs on the CPU, with the one list of ops that we chose to leave there."""

from typing import Literal, NamedTuple

from torch_ocl.dispatch.schemas import aten_names

Kind = Literal["explicit", "implicit", "forced"]

MEANINGS: dict[Kind, str] = {
    "explicit": "torch-ocl chose the CPU",
    "implicit": "nothing implements it for ocl",
    "forced": "you asked for the CPU",
}


class Cause(NamedTuple):
    kind: Kind
    reason: str


# PyTorch offers these to every device, yet they read a tensor's memory from the host, which would crash.
_HOST_CODE = """
    _grid_sampler_2d_cpu_fallback _grid_sampler_2d_cpu_fallback_backward _nnpack_spatial_convolution mkldnn_convolution
    _rowwise_prune _saturate_weight_to_fp16 choose_qparams_optimized _sobol_engine_draw _sobol_engine_ff_
    _sobol_engine_initialize_state_ _sobol_engine_scramble_ fbgemm_linear_quantize_weight fbgemm_pack_gemm_matrix_fp16
    fbgemm_pack_quantized_matrix fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation
    fbgemm_linear_int8_weight fbgemm_linear_int8_weight_fp32_activation
"""
READS_HOST_MEMORY = aten_names(_HOST_CODE)

_CHOSEN = {
    "PyTorch's code for it reads host memory": _HOST_CODE,
    "this factorisation uses the CPU's LAPACK": """
        _linalg_eigvals linalg_eig linalg_eigvals linalg_ldl_factor_ex linalg_ldl_solve linalg_matrix_sqrth linalg_polar
    """,
}

EXPLICIT = {name: reason for reason, names in _CHOSEN.items() for name in aten_names(names)}


def keep_on_cpu(op: str, kind: str) -> NotImplementedError:
    return NotImplementedError(f"{op} needs a {kind} tensor on ocl, which has none. Keep it on the CPU.")
