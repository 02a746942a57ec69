#define HALF_SQRT_PI REAL(0.88622692545275801365)

// exp(a^2) * erfc(a). The square's rounding error is put back, since the exponential magnifies it.
INLINE T scaled_erfc(const T a) {
  if (a < -27) return INFINITY;
  if (a < 8) {
    const T square = a * a;
    return exp(square) * (1 + fma(a, a, -square)) * erfc(a);
  }
  T denominator = a;  // Laplace's continued fraction
  for (int k = 12; k > 0; k--) denominator = a + REAL(0.5) * k / denominator;
  return 1 / (2 * HALF_SQRT_PI * denominator);
}

INLINE T log_normal_cdf(const T a) {
  const T t = a * SQRT_HALF;
  return a < -1 ? log(scaled_erfc(-t) / 2) - t * t : log1p(-erfc(t) / 2);
}

// The root of erf(r) = value >= 0. `rest` is 1 - value, which keeps its digits in the tail.
INLINE T inverse_erf(const T value, const T rest) {
  if (!(rest > 0)) return rest == 0 ? INFINITY : NAN;
  // Winitzki's estimate has three digits, and each Newton step doubles them.
  const T w = log(rest * (1 + value));
  const T t = 2 / (PI * REAL(0.147)) + w / 2;
  T r = value < REAL(0.05) ? value * HALF_SQRT_PI : sqrt(sqrt(t * t - w / REAL(0.147)) - t);
  for (int turn = 0; turn < (sizeof(T) == 4 ? 2 : 3); turn++) {
    if (value < REAL(0.5)) {
      r -= (erf(r) - value) * exp(r * r) * HALF_SQRT_PI;
    } else {
      const T scaled = scaled_erfc(r);
      r += (log(scaled) - r * r - log(rest)) * scaled * HALF_SQRT_PI;
    }
  }
  return r;
}

INLINE T normal_quantile(const T a) {
  const T tail = a < REAL(0.5) ? a : 1 - a;
  return copysign(inverse_erf(1 - 2 * tail, 2 * tail) / SQRT_HALF, a - REAL(0.5));
}
