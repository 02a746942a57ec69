{# Complex arithmetic on C, which holds a real part x and an imaginary part y of type T. Branch cuts are C99's: on one,
   the sign of a zero tells the side. The inverse functions follow Kahan's "Branch cuts for complex elementary
   functions", which avoids cancellation. #}
{% set is_double = compute | c_type == "double" %}
typedef {{ compute | c_type }}2 C;
#define ONE ((C)((T)1, (T)0))
#define PI REAL(3.14159265358979323846)
#define LN2 REAL(0.69314718055994530942)
#define LN10 REAL(2.30258509299404568402)
#define VAST {{ "0x1p500" if is_double else "0x1p60f" }}  // a sum of two squares below it does not overflow
#define STEEP {{ 700 if is_double else 80 }}  // nor does the exponential of a number below this

INLINE C conjugate(const C a) { return (C)(a.x, -a.y); }
INLINE C times_i(const C a) { return (C)(-a.y, a.x); }
INLINE C over_i(const C a) { return (C)(a.y, -a.x); }
INLINE bool is_zero(const C a) { return a.x == 0 && a.y == 0; }
INLINE bool has_nan(const C a) { return a.x != a.x || a.y != a.y; }
INLINE T magnitude(const C a) { return hypot(a.x, a.y); }
INLINE T larger_part(const C a) { return MAX(fabs(a.x), fabs(a.y)); }
INLINE C turn(const T angle) { return (C)(cos(angle), sin(angle)); }

INLINE C multiply(const C a, const C b) {
  const C straight = a.x * b, crossed = a.y * b.yx;
  return (C)(straight.x - crossed.x, straight.y + crossed.y);
}

// Smith's method, which squares nothing and so does not overflow.
INLINE C divide(const C a, const C b) {
  if (is_zero(b)) return a / fabs(b);
  const bool is_flat = MAX(b.x, -b.x) >= MAX(b.y, -b.y);
  const C above = is_flat ? a : over_i(a), below = is_flat ? b : over_i(b);
  const T ratio = below.y / below.x;
  return (C)(above.x + above.y * ratio, above.y - above.x * ratio) / (below.x + below.y * ratio);
}

INLINE C complex_sgn(const C a) { return is_zero(a) ? (C)0 : a / magnitude(a); }

INLINE C complex_sqrt(const C a) {
  if (is_zero(a)) return (C)((T)0, a.y);
  if (isinf(a.y)) return (C)((T)INFINITY, a.y);
  const T size = larger_part(a), scale = size > VAST ? REAL(0.25) : size < 1 / VAST ? 0x1p30f : 1;
  const C b = a * (scale * scale);
  const T large = sqrt((fabs(b.x) + magnitude(b)) / 2) / scale, small = fabs(a.y) / (2 * large);
  return a.x < 0 ? (C)(small, copysign(large, a.y)) : (C)(large, copysign(small, a.y));
}

// exp(x) * factor, which may be in range though exp(x) is not.
INLINE C grown(const T x, const C factor) {
  const T root = exp(x / 2);
  return x > STEEP ? root * factor * root : exp(x) * factor;
}

INLINE C complex_exp(const C a) {
  if (a.y == 0) return (C)(exp(a.x), a.y);
  if (isinf(a.x) && !isfinite(a.y)) return a.x < 0 ? (C)0 : (C)(a.x, (T)NAN);
  return grown(a.x, turn(a.y));
}

INLINE C complex_exp2(const C a) { return a.y == 0 ? (C)(exp2(a.x), a.y) : exp2(a.x) * turn(a.y * LN2); }

INLINE C complex_expm1(const C a) {
  if (!(fabs(a.x) < 1)) return complex_exp(a) - ONE;
  const T sine = sin(a.y / 2);
  return (C)(expm1(a.x) * cos(a.y) - 2 * sine * sine, exp(a.x) * sin(a.y));
}

INLINE C complex_log(const C a) {
  const T large = larger_part(a), small = MIN(fabs(a.y), fabs(a.x)), angle = atan2(a.y, a.x);
  const bool is_near_one = large > REAL(0.5) && large < 2 && !has_nan(a);
  if (is_near_one) return (C)(log1p((large - 1) * (large + 1) + small * small) / 2, angle);
  return (C)(large > VAST ? log(magnitude(a / 2)) + LN2 : log(magnitude(a)), angle);
}

INLINE C complex_log2(const C a) { return complex_log(a) / LN2; }
INLINE C complex_log10(const C a) { return complex_log(a) / LN10; }

INLINE C complex_log1p(const C a) {
  if (!(larger_part(a) < REAL(0.5))) return complex_log((C)(1 + a.x, a.y));
  return (C)(log1p(a.x * (2 + a.x) + a.y * a.y) / 2, atan2(a.y, 1 + a.x));
}

INLINE C complex_pow(const C a, const C b) {
  return is_zero(b) ? ONE : is_zero(a) && b.x > 0 ? (C)0 : complex_exp(multiply(b, complex_log(a)));
}

INLINE C complex_sinh(const C a) {
  if (a.y == 0) return (C)(sinh(a.x), a.y);
  if (fabs(a.x) > STEEP) return grown(fabs(a.x), turn(a.y) * (C)(copysign(REAL(0.5), a.x), REAL(0.5)));
  return turn(a.y) * (C)(sinh(a.x), cosh(a.x));
}

INLINE C complex_cosh(const C a) {
  if (a.y == 0) return (C)(cosh(a.x), a.y * copysign((T)1, a.x));
  if (fabs(a.x) > STEEP) return grown(fabs(a.x), turn(a.y) * (C)(REAL(0.5), copysign(REAL(0.5), a.x)));
  return turn(a.y) * (C)(cosh(a.x), sinh(a.x));
}

INLINE C complex_tanh(const C a) {
  if (isinf(a.x)) return (C)(copysign((T)1, a.x), (T)0);
  if (fabs(a.x) > 20) return (C)(copysign((T)1, a.x), 4 * sin(a.y) * cos(a.y) * exp(-2 * fabs(a.x)));
  const T slope = tan(a.y), rise = sinh(a.x), weight = 1 + slope * slope;
  return (C)(weight * rise * sqrt(1 + rise * rise), slope) / (1 + weight * rise * rise);
}

INLINE C complex_sin(const C a) { return over_i(complex_sinh(times_i(a))); }
INLINE C complex_cos(const C a) { return complex_cosh(times_i(a)); }
INLINE C complex_tan(const C a) { return over_i(complex_tanh(times_i(a))); }

INLINE C complex_acos(const C a) {
  if (larger_part(a) > VAST) return (C)(atan2(fabs(a.y), a.x), -copysign(complex_log(a).x + LN2, a.y));
  const C below = complex_sqrt((C)(1 - a.x, -a.y)), above = complex_sqrt((C)(1 + a.x, a.y));
  return (C)(2 * atan2(below.x, above.x), asinh(above.x * below.y - above.y * below.x));
}

INLINE C complex_asin(const C a) {
  if (larger_part(a) > VAST) return (C)(atan2(a.x, fabs(a.y)), copysign(complex_log(a).x + LN2, a.y));
  const C below = complex_sqrt((C)(1 - a.x, -a.y)), above = complex_sqrt((C)(1 + a.x, a.y));
  return (C)(atan2(a.x, below.x * above.x - below.y * above.y), asinh(below.x * above.y - below.y * above.x));
}

INLINE C complex_atanh(const C a) {
  const T x = fabs(a.x), y = fabs(a.y);
  C b = (C)(log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4, atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
  if (larger_part(a) > VAST) b = (C)(isinf(x) ? 0 : x / magnitude(a) / magnitude(a), PI / 2);
  if (x == 1 && y < 1 / VAST) b = (C)((LN2 - log(y)) / 2, y == 0 ? 0 : PI / 4);
  return copysign(b, a);
}

INLINE C complex_acosh(const C a) {
  const C b = complex_acos(a);
  return (C)(fabs(b.y), copysign(b.x, a.y));
}

INLINE C complex_asinh(const C a) { return over_i(complex_asin(times_i(a))); }
INLINE C complex_atan(const C a) { return over_i(complex_atanh(times_i(a))); }

INLINE C complex_sigmoid(const C a) {
  const C small = complex_exp(a.x < 0 ? a : -a);
  return divide(a.x < 0 ? small : ONE, ONE + small);
}

// Exact at both ends.
INLINE C complex_lerp(const C a, const C b, const C weight) {
  const bool is_early = weight.x * weight.x + weight.y * weight.y < REAL(0.25);
  return is_early ? a + multiply(weight, b - a) : b - multiply(b - a, ONE - weight);
}

INLINE C complex_logaddexp(const C a, const C b) {
  const C high = a.x < b.x ? b : a, low = a.x < b.x ? a : b;
  if (isinf(low.x) && low.x == high.x) return low.x < 0 ? low : complex_log(complex_exp(a) + complex_exp(b));
  return high + complex_log1p(complex_exp(low - high));
}
