{# A sample keeps its quantile, so it moves by -(dCDF / da) / density. Each CDF is its density times a series or a
   continued fraction, which is differentiated term by term. #}
{% include "ops/pointwise/gamma_functions.cl" %}

#define HUGE_SHAPE 100000  // from here on, the loops would be long and the normal limit is as close

// digamma(a) - log(a), without cancelling for a large a.
INLINE T digamma_excess(const T a) {
  if (a < 10) return digamma(a) - log(a);
  T series = 0;
  for (int k = 8; k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) / (a * a);
  return -REAL(0.5) / a - series;
}

// log(x / a), given x - a.
INLINE T log_ratio(const T x, const T a, const T difference) {
  return fabs(difference) < a / 2 ? log1p(difference / a) : log(x) - log(a);
}

INLINE int fraction_depth(const T shape) { return (sizeof(T) == 4 ? 30 : 100) + 3 * sqrt(shape); }

INLINE T gamma_gradient(const T a, const T x) {
  if (!(a > 0 && x >= 0)) return NAN;
  if (x == 0) return 0;
  if (a > HUGE_SHAPE) return (x == a ? 1 : x * log_ratio(x, a, x - a) / (x - a)) * (1 + 1 / (6 * a));
  if (x < a + 1) {
    T term = 1 / a, weights = 0, sum = 0;
    T slope = digamma_excess(a + 1) - log_ratio(x, a + 1, x - a - 1);
    for (int k = 1; k < 5000 && term > weights * EPSILON / 64; k++) {
      weights += term;
      sum += term * slope;
      term *= x / (a + k);
      slope += 1 / (a + k);
    }
    return x * sum;
  }
  T tail = 0, tail_slope = 0;
  for (int k = fraction_depth(a); k > 0; k--) {
    const T below = x - a + 2 * k + 1 + tail;
    tail = k * (a - k) / below;
    tail_slope = (k - tail * (tail_slope - 1)) / below;
  }
  const T fraction = x - a + 1 + tail;
  return x / fraction * (log_ratio(x, a, x - a) - digamma_excess(a) - (tail_slope - 1) / fraction);
}

// A value and its derivative.
typedef {{ "double2" if compute | c_type == "double" else "float2" }} dual_t;
INLINE dual_t plus(const dual_t u, const T number) { return (dual_t)(u.x + number, u.y); }
INLINE dual_t times(const dual_t u, const dual_t v) { return (dual_t)(u.x * v.x, u.x * v.y + u.y * v.x); }
INLINE dual_t over(const dual_t u, const dual_t v) { return (dual_t)(u.x, u.y - u.x / v.x * v.y) / v.x; }

// x^a * y^b / B(a, b), divided by the CDF at x = 1 - y, as DiDonato and Morris expand it. `lead` is a * y - b * x.
INLINE dual_t beta_fraction(const dual_t a, const dual_t b, const T x, const T y, const dual_t lead) {
  dual_t tail = 0;
  for (int m = fraction_depth(fmin(a.x, b.x)); m > 0; m--) {
    const dual_t span = plus(a, 2 * m - 1);
    const dual_t even = over(plus(b, -m) * (m * x), span);
    const dual_t odd = times(over(plus(a, m), plus(a, 2 * m + 1)), plus(lead, 1 + m * (1 + y)));
    const dual_t above = times(times(over(plus(a, m - 1), span), plus(a + b, m - 1) * x), even);
    tail = over(above, plus(even + odd + tail, m));
  }
  return times(over(a, plus(a, 1)), plus(lead, 1)) + tail;
}

// For a sample of Beta(a, total - a), and divided by 1 - x, as PyTorch defines it.
INLINE T beta_gradient(const T x, const T a, const T total) {
  const T b = total - a, y = 1 - x;
  if (!(a > 0 && b >= 0 && x >= 0 && y >= 0)) return NAN;
  if (x == 0 || b == 0) return 0;
  const T lead = x < y ? a - total * x : total * y - b;
  const T logarithm = fabs(lead) < a / 2 ? log1p(-lead / a) : log(x) + log(total / a);
  if (fmin(a, b) > HUGE_SHAPE) return lead == 0 ? x / a : -x * logarithm / lead;
  const bool is_low = lead + 1 > 2 * x;  // the fraction converges fast only in the nearer tail
  const dual_t shape = (dual_t)(a, 1), other = (dual_t)(b, 0), ahead = (dual_t)(lead, y);
  const dual_t fraction = is_low ? beta_fraction(shape, other, x, y, ahead) : beta_fraction(other, shape, y, x, -ahead);
  const T slope = logarithm + digamma_excess(total) - digamma_excess(a) - fraction.y / fraction.x;
  return (is_low ? -x : x) / fraction.x * slope;
}
