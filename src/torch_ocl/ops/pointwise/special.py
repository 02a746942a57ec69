"""Special functions, and the ops that take a float apart."""

import torch

from torch_ocl.kernels.copy import to_dtype
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import elementwise_output, empty_preserving, result_type
from torch_ocl.ops.pointwise.formula import Formula, Takes, pointwise, pointwise_planner
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.dtypes import BITS

ERROR = "ops/pointwise/error_functions.cl"
GAMMA = "ops/pointwise/gamma_functions.cl"
BESSEL = "ops/pointwise/bessel_functions.cl"
POLYNOMIALS = "ops/pointwise/polynomials.cl"

pointwise("erfinv", "a", "copysign(inverse_erf(fabs(a), 1 - fabs(a)), a)", library=ERROR)
pointwise("special_ndtri", "a", "normal_quantile(a)", library=ERROR)
pointwise("special_erfcx", "a", "scaled_erfc(a)", library=ERROR)
pointwise("special_log_ndtr", "a", "log_normal_cdf(a)", library=ERROR)

pointwise("lgamma", "a", "isinf(a) ? INFINITY : lgamma(a)", library=GAMMA)
pointwise("special_zeta special_zeta.self_scalar special_zeta.other_scalar", "a, b", "zeta(a, b)", library=GAMMA)
pointwise("igamma", "a, b", "incomplete_gamma(a, b, false)", Takes.FLOATS, library=GAMMA)
pointwise("igammac", "a, b", "incomplete_gamma(a, b, true)", Takes.FLOATS, library=GAMMA)
_DIGAMMA = pointwise("digamma", "a", "digamma(a)", library=GAMMA)
_TRIGAMMA = Formula("a", "trigamma(a)", library=GAMMA)
_POLYGAMMA = Formula("a, *n", "(fmod(n, 2) != 0 ? 1 : -1) * tgamma(n + 1) * zeta(n + 1, a)", library=GAMMA)
_MULTIVARIATE_LGAMMA = Formula(
    "a, *n",
    "out = n * (n - 1) / 4 * log(PI); for (int k = 0; k < n; k++) out += lgamma(a - REAL(0.5) * k);",
    library=GAMMA,
)

pointwise("i0 special_modified_bessel_i0", "a", "bessel_i(0, a)", library=BESSEL)
pointwise("special_i1 special_modified_bessel_i1", "a", "bessel_i(1, a)", library=BESSEL)
pointwise("special_spherical_bessel_j0", "a", "a == 0 ? (T)1 : isinf(a) ? (T)0 : sine(a) / a")
for _order in (0, 1):
    pointwise(f"special_i{_order}e", "a", f"scaled_bessel_i({_order}, a)", library=BESSEL)
    pointwise(f"special_scaled_modified_bessel_k{_order}", "a", f"scaled_bessel_k({_order}, a)", library=BESSEL)
    pointwise(f"special_modified_bessel_k{_order}", "a", f"scaled_bessel_k({_order}, a) * exp(-a)", library=BESSEL)
    pointwise(f"special_bessel_j{_order}", "a", f"bessel_j({_order}, a)", library=BESSEL)
    pointwise(f"special_bessel_y{_order}", "a", f"bessel_y({_order}, a)", library=BESSEL)

_POLYNOMIALS = {
    **{f"chebyshev_polynomial_{kind}": f"chebyshev('{kind}', x, n)" for kind in "tuvw"},
    **{f"shifted_chebyshev_polynomial_{kind}": f"chebyshev('{kind}', x + x - 1, n)" for kind in "tuvw"},
    "laguerre_polynomial_l": "laguerre(x, n)",
    "legendre_polynomial_p": "legendre(x, n)",
    "hermite_polynomial_h": "hermite(2, x, n)",
    "hermite_polynomial_he": "hermite(1, x, n)",
}
for _name, _code in _POLYNOMIALS.items():
    pointwise(f"special_{_name}", "x, n", _code, library=POLYNOMIALS)


@pointwise_planner("polygamma")
def polygamma(p: Builder, order: int, self: View) -> View:
    require(order >= 0, "the order is negative")
    return (_DIGAMMA, _TRIGAMMA)[order](p, self) if order < 2 else _POLYGAMMA(p, self, order)


@pointwise_planner("mvlgamma")
def mvlgamma(p: Builder, self: View, dimension: int) -> View:
    require(dimension >= 1 and self.dtype != torch.bool, "the dimension or the dtype is wrong")
    return _MULTIVARIATE_LGAMMA(p, self, dimension)


@planner("nextafter", casts_output=True)
def nextafter(p: Builder, self: View, other: View) -> View:
    """Steps the bit pattern, which serves the 16-bit formats too."""
    dtype = result_type(self, other)
    require(dtype.is_floating_point, "it takes floats")
    out, bits = elementwise_output(p, dtype, self, other), BITS[dtype.itemsize]
    a, b = to_dtype(p, self, dtype), to_dtype(p, other, dtype)
    code = """
      const out_data_t sign_bit = 1ul << (8 * sizeof out - 1);
      const out_data_t stepped = a == 0 ? (b_bits & sign_bit) | 1 : a_bits + ((a < b) == (a > 0) ? 1 : -1);
      out = a != a ? a_bits : b != b || a == b ? b_bits : stepped;
    """
    inputs = {"a": a, "b": b, "a_bits": a.reinterpret(bits), "b_bits": b.reinterpret(bits)}
    map_elements(p, code, dtype, {"out": out.reinterpret(bits)}, inputs, own_type=("out", "a_bits", "b_bits"))
    return out


@planner("frexp.Tensor")
def frexp(p: Builder, self: View) -> tuple[View, View]:
    require(self.dtype.is_floating_point, "it takes floats")
    outputs = {"mantissa": empty_preserving(p, self), "exponent": empty_preserving(p, self, torch.int32)}
    map_elements(p, "mantissa = frexp(a, &exponent);", self.dtype, outputs, {"a": self}, own_type=("exponent",))
    return outputs["mantissa"], outputs["exponent"]
