"""Running results that do not depend, beyond a last rounding, on how their elements are grouped.

A kernel that shares out a product or a running sum meets partial results that a loop from the first element to the last
never does. These states keep them in range, and keep what each step rounds away.
"""

import re
from dataclasses import dataclass, replace

import torch

from torch_ocl.kernels.reduction.reducers import Field, Reducer, declare_other
from torch_ocl.plan import Builder, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape


@dataclass(frozen=True)
class Accumulator:
    """C code in T, the type computed in. accumulator.cl is the template's side."""

    fields: tuple[Field, ...]
    start: tuple[str, ...]  # each field of the state that holds only the element `x0`, which is at `position`
    merge: str  # adds the later state `b` to `a`
    results: tuple[str, ...]  # expressions of `a`
    drifts: bool = False  # each element that it takes adds a rounding error
    longest_run: int | None = None  # the elements that it takes accurately, one after another
    takes_states: bool = False
    commutes: bool = False  # a total may take its elements in any order
    serial: "Accumulator | None" = None  # a cheaper one, which suffices in float64 if it takes a whole lane in order

    @property
    def of_states(self) -> "Accumulator":
        """Takes whole states, with their fields as `x0`, `x1` and so on, and gives whole states."""
        start = tuple(f"x{number}" for number in range(len(self.fields)))
        return replace(
            self, start=start, results=tuple(f"a.{field.name}" for field in self.fields), takes_states=True, serial=None
        )

    @property
    def reducer(self) -> Reducer:
        take = "const T x0 = x; " + declare_other(self.fields, self.start) + self.merge
        return Reducer(self.fields, take, self.merge, vectors=False)

    def empty_states(self, p: Builder, sizes: Shape, dtype: torch.dtype) -> list[View]:
        """A tensor for each field, for elements of `dtype`."""
        return [p.empty(sizes, field.dtype or compute_dtype(dtype)) for field in self.fields]


def plain(combine: str, identity: str = "0") -> Accumulator:
    """One value. `combine` is an expression of the earlier `a` and the later `b`."""
    merge = "a.value = " + re.sub(r"\b[ab]\b", r"\g<0>.value", combine) + ";"
    return Accumulator((Field("value", identity),), ("x0",), merge, ("a.value",))


def extreme(wins: str) -> Accumulator:
    """A value and its position. `wins` says whether `b` replaces `a`."""
    fields = Field("value", "0"), Field("index", "0", torch.int64)
    return Accumulator(fields, ("x0", "position"), f"if ({wins}) a = b;", ("a.value", "a.index"))


# The sum is high + low + large * 2^64. Elements of 2^64 and more go to `large`, so the others never overflow.
_IS_SMALL = "x0 > -0x1p64f && x0 < 0x1p64f"
FLOAT_SUM = Accumulator(
    (Field("high", "0"), Field("low", "0"), Field("large", "0")),
    (f"{_IS_SMALL} ? x0 : 0", "0", f"{_IS_SMALL} ? 0 : x0 * 0x1p-64f"),
    """
    const T sum = a.high + b.high;
    const T taken = sum - a.high;
    a.low += b.low + ((a.high - (sum - taken)) + (b.high - taken));
    a.high = sum;
    a.large += b.large;""",
    ("(a.large * 0x1p64f + a.high) + a.low",),
    longest_run=4096,  # `low` is a plain sum
    commutes=True,
    serial=plain("a + b"),
)

# The product is (high + low) * 2^exponent.
FLOAT_PRODUCT = Accumulator(
    (Field("high", "1"), Field("low", "0"), Field("exponent", "0", torch.int64)),
    ("x0", "0", "0"),
    """
    T high = b.high, low = b.low;
    T product = a.high * high;
    a.exponent += b.exponent;
    bool is_ordinary = (fabs(product) > 0x1p-60f) & (fabs(product) < 0x1p60f);
    if (!is_ordinary && a.high != 0) {
      int a_shift, b_shift;
      a.high = frexp(a.high, &a_shift);
      high = frexp(high, &b_shift);
      product = a.high * high;
      a.low = ldexp(a.low, -a_shift);
      low = ldexp(low, -b_shift);
      a.exponent += a_shift + b_shift;
      is_ordinary = product != 0 && product - product == 0;
    }
    if (!is_ordinary) {
      a.low = a.exponent = 0;
    } else {
      const T cross = a.high * low + a.low * high;
      product = fma(a.high, high, cross);
      a.low = fma(a.high, high, -product) + cross;
    }
    a.high = product;""",
    ("a.exponent ? ldexp(a.high, (int)MIN(MAX(a.exponent, -4096L), 4096L)) : a.high",),
    serial=plain("a * b", "1"),
)

# The sum of exponentials is exp(peak) * (1 + others): apart, since a large peak would round each small term away.
_LOG_SUM_EXP = Accumulator(
    (Field("peak", "-INFINITY"), Field("others", "0")),
    ("x0", "0"),
    """
    const T ratio = b.peak == a.peak ? 1 : exp(-fabs(b.peak - a.peak));
    a.others = b.peak > a.peak ? b.others + (a.others + 1) * ratio : a.others + (b.others + 1) * ratio;
    a.peak = b.peak > a.peak ? b.peak : a.peak;""",
    ("a.peak + log1p(a.others)",),
)
LOG_SUM_EXP = replace(_LOG_SUM_EXP, drifts=True, longest_run=256, serial=_LOG_SUM_EXP)


def _rescaled(state: str) -> str:
    """Declares a state's parts, brought near 1 if they are far from it, and moves their scale to `a.exponent`."""
    return f"""
    T {state}_re = {state}.re, {state}_im = {state}.im;
    {{
      const T size = MAX(MAX({state}_re, -{state}_re), MAX({state}_im, -{state}_im));
      if ((size < 0x1p-30f || size > 0x1p30f) && isfinite(size)) {{
        int shift;
        frexp(size, &shift);
        {state}_re = ldexp({state}_re, -shift), {state}_im = ldexp({state}_im, -shift);
        a.exponent += shift;
      }}
    }}"""


# Of x0 + i * x1. The product is (re + i * im) * 2^exponent.
COMPLEX_PRODUCT = Accumulator(
    (Field("re", "1"), Field("im", "0"), Field("exponent", "0", torch.int64)),
    ("x0", "x1", "0"),
    f"""{_rescaled("a")}{_rescaled("b")}
    a.re = a_re * b_re - a_im * b_im;
    a.im = a_re * b_im + a_im * b_re;
    a.exponent += b.exponent;""",
    tuple(
        f"a.exponent ? ldexp(a.{part}, (int)MIN(MAX(a.exponent, -4096L), 4096L)) : a.{part}" for part in ("re", "im")
    ),
    drifts=True,
    longest_run=256,
)

# As on the CPU, the angle is continued from the larger term's. Grouping may change it by whole turns.
COMPLEX_LOG_SUM_EXP = Accumulator(
    (Field("re", "-INFINITY"), Field("im", "0")),
    ("x0", "x1"),
    """
    const T ratio = b.re == a.re ? 1 : exp(-fabs(b.re - a.re));
    const T angle = b.re > a.re ? a.im - b.im : b.im - a.im;
    const T x = ratio * cos(angle), y = ratio * sin(angle);
    a.im = (b.re > a.re ? b.im : a.im) + atan2(y, 1 + x);
    a.re = MAX(b.re, a.re) + (ratio < 0.5f ? log1p(x * (2 + x) + y * y) / 2 : log(hypot(1 + x, y)));""",
    ("a.re", "a.im"),
    drifts=True,
    longest_run=256,
)


def sum_of(dtype: torch.dtype) -> Accumulator:
    return FLOAT_SUM if dtype.is_floating_point else replace(plain("a + b"), commutes=True)


def product_of(dtype: torch.dtype) -> Accumulator:
    return FLOAT_PRODUCT if dtype.is_floating_point else plain("a * b", "1")


def numbered(prefix: str, tensors: list[View]) -> dict[str, View]:
    """Launch arguments, as accumulator.cl names them."""
    return {f"{prefix}{number}": tensor for number, tensor in enumerate(tensors)}
