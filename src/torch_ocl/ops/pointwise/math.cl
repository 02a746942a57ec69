{# Helper functions of the pointwise formulas, for any T. #}
// These keep a NaN, unlike max and fmax.
INLINE T maximum(const T a, const T b) { return a > b || a != a ? a : b; }
INLINE T minimum(const T a, const T b) { return a < b || a != a ? a : b; }

{% if compute.is_floating_point %}
#define SQRT_HALF REAL(0.70710678118654752440)
#define LN2 REAL(0.69314718055994530942)
#define LOG2_E REAL(1.44269504088896340736)
#define PI REAL(3.14159265358979323846)
#define INVERSE_SQRT_2PI REAL(0.39894228040143267794)

{% if lanes > 1 %}
// PoCL's erf takes five times as long as this rational fit, whose relative error is below 4e-7.
INLINE T error_function(const T a) {
  const T s = a * a;
  const T above = 1.12837911f + s * (0.189667836f + s * (0.0526682176f +
                  s * (3.73838982e-3f + s * (2.85063288e-4f + s * 2.066467e-6f))));
  const T below = 1 + s * (0.501421511f + s * (0.113819376f + s * (0.0149143646f +
                  s * (1.15738704e-3f + s * 3.82700127e-5f))));
  const T ratio = a * above / below;
  return s > 15.2f || fabs(ratio) > 1 ? copysign((T)1, a) : ratio;
}

// If one lane is huge or not finite, PoCL 3.0 reduces every lane as huge, and gives 0.0115 for sin(1e-20).
{% for name, builtin in (("sine", "sin"), ("cosine", "cos"), ("tangent", "tan")) %}
INLINE T {{ name }}(const T a) {
  const int{{ lanes }} is_moderate = a > -0x1p22f && a < 0x1p22f;
  if (all(is_moderate)) return {{ builtin }}(a);
  return is_moderate ? {{ builtin }}(is_moderate ? a : (T)0) : {{ builtin }}(a);
}
{% endfor %}
{% elif device.is_gpu and compute | c_type == "float" %}
#define error_function erf

// The sine of a plus `quarters` quarter turns. Below 6000, the first three parts of pi / 2 multiply without rounding.
INLINE T moderate_sine(const T a, const int quarters) {
  const T whole = rint(a * 0.636619772f);
  const T r = a - whole * 0x1.922p0f + whole * 0x1.2aep-18f + whole * 0x1.deap-31f - whole * 0x1.184698p-44f;
  const T s = r * r;
  const T odd = r - r * s * (1 / 6.0f - s * (1 / 120.0f - s * (1 / 5040.0f - s * (1 / 362880.0f))));
  const T even = 1 - s * (0.5f - s * (1 / 24.0f - s * (1 / 720.0f - s * (1 / 40320.0f - s * (1 / 3628800.0f)))));
  const int quadrant = (int)whole + quarters;
  const T value = quadrant & 1 ? even : odd;
  return quadrant & 2 ? -value : value;
}

// NVIDIA's built-in functions are slower than memory, even for small angles.
#define IS_MODERATE(a) (fabs(a) < 6000)
INLINE T sine(const T a) { return a == 0 ? a : IS_MODERATE(a) ? moderate_sine(a, 0) : sin(a); }
INLINE T cosine(const T a) { return IS_MODERATE(a) ? moderate_sine(a, 1) : cos(a); }
INLINE T tangent(const T a) { return a == 0 ? a : IS_MODERATE(a) ? moderate_sine(a, 0) / moderate_sine(a, 1) : tan(a); }
{% else %}
#define error_function erf
#define sine(a) sin(a)
#define cosine(a) cos(a)
#define tangent(a) tan(a)
{% endif %}

INLINE T sigmoid(const T a) { return 1 / (1 + exp(-a)); }
INLINE T softplus(const T a) { return maximum(a, 0) + log1p(exp(-fabs(a))); }
INLINE T normal_cdf(const T a) { return REAL(0.5) * (1 + error_function(a * SQRT_HALF)); }

// gelu's approximation is a * (1 + tanh(u)) / 2, which equals a * sigmoid(2u). This is 2u, and its derivative.
INLINE T gelu_argument(const T a) { return a * (REAL(1.5957691216057308) + REAL(0.07135481627260025) * a * a); }
INLINE T gelu_argument_slope(const T a) { return REAL(1.5957691216057308) + REAL(0.21406444881780073) * a * a; }

// Exact at both ends.
INLINE T lerp(const T a, const T b, const T weight) {
  return fabs(weight) < REAL(0.5) ? a + weight * (b - a) : b - (b - a) * (1 - weight);
}

// The result has the divisor's sign.
INLINE T modulo(const T a, const T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Consistent with modulo, which floor(a / b) is not where the quotient rounds up to an integer.
INLINE T floor_divide(const T a, const T b) {
  const T rest = fmod(a, b);
  const T whole = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? (T)1 : (T)0);
  return b == 0 ? a / b : whole == 0 ? copysign((T)0, a / b) : whole;
}
{% else %}
// A CPU traps on a zero divisor, and on the lowest integer over -1.
{% set is_minus_one = "b == -1" if compute.is_signed else "false" %}
INLINE T quotient(const T a, const T b) { return b == 0 ? 0 : {{ is_minus_one }} ? 0ul - a : a / b; }
INLINE T truncated_rest(const T a, const T b) { return b == 0 || {{ is_minus_one }} ? 0 : a % b; }

INLINE T modulo(const T a, const T b) {
  const T rest = truncated_rest(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE T floor_divide(const T a, const T b) {
  return quotient(a, b) - (truncated_rest(a, b) != 0 && (a < 0) != (b < 0));
}

INLINE T integer_power(const T base, T exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? (exponent & 1 ? -1 : 1) : 0;
  ulong result = 1;
  for (ulong square = base; exponent; exponent >>= 1) {
    if (exponent & 1) result *= square;
    square *= square;
  }
  return result;
}

INLINE T common_divisor(const T a, const T b) {
  ulong larger = abs(a);
  ulong smaller = abs(b);
  while (smaller) {
    const ulong rest = larger % smaller;
    larger = smaller;
    smaller = rest;
  }
  return larger;
}

#define IS_WHOLE_SHIFT(b) ((ulong)(b) >= 8 * sizeof(T))
{% endif %}
