#define EPSILON {{ "DBL_EPSILON" if compute | c_type == "double" else "FLT_EPSILON" }}

// The Bernoulli numbers B(2), B(4), ...
__constant T bernoulli[] = {
    (T)1 / 6, (T)-1 / 30, (T)1 / 42, (T)-1 / 30, (T)5 / 66, (T)-691 / 2730, (T)7 / 6, (T)-3617 / 510};

INLINE T digamma(T a) {
  if (a == 0) return copysign((T)INFINITY, -a);
  T sum = 0;
  if (a < 0) {
    if (a == trunc(a)) return NAN;
    sum = -PI / tan(PI * (a - rint(a)));
    a = 1 - a;
  }
  for (; a < 10; a += 1) sum -= 1 / a;
  T series = 0;
  for (int k = 8; k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) / (a * a);
  return sum + log(a) - REAL(0.5) / a - series;
}

// Hurwitz's zeta for q > 0: twelve terms, and the rest by Euler and Maclaurin's formula.
INLINE T positive_zeta(const T s, const T q) {
  T sum = 0;
  for (int k = 11; k >= 0; k--) sum += pow(q + k, -s);
  const T far = q + 12;
  T term = pow(far, -s);
  sum += pow(far, 1 - s) / (s - 1) + term / 2;
  term *= s / (2 * far);
  for (int k = 1; k <= 8 && term > 0; k++) {
    sum += bernoulli[k - 1] * term;
    term *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * far * far);
  }
  return sum;
}

INLINE T zeta(const T s, const T q) {
  if (s <= 1) return s == 1 ? INFINITY : NAN;
  if (!(q <= 0)) return positive_zeta(s, q);
  if (q == floor(q)) return INFINITY;
  if (s != floor(s)) return NAN;
  // The negative terms are a stretch of another series, mirrored.
  const T mirrored = positive_zeta(s, ceil(q) - q) - positive_zeta(s, 1 - q);
  return positive_zeta(s, q - floor(q)) + (fmod(s, 2) != 0 ? -mirrored : mirrored);
}

INLINE T trigamma(const T a) {
  if (!(a < 0)) return positive_zeta(2, a);
  const T sine = sin(PI * (a - rint(a)));
  return PI * PI / (sine * sine) - positive_zeta(2, 1 - a);
}

// x - a - a * log(x / a), without cancelling near x = a.
INLINE T deviance(const T a, const T x) {
  const T v = (x - a) / (x + a);
  if (fabs(v) > REAL(0.3)) return x - a - a * log(x / a);
  T series = 0;
  for (int k = 31; k > 1; k -= 2) series = (series + (T)1 / k) * v * v;
  return (x - a) * v - 2 * a * v * series;
}

// x^a * exp(-x) / Gamma(a)
INLINE T gamma_weight(const T a, const T x) {
  if (a < 10) return exp(a * log(x) - x - lgamma(a));
  T stirling = 0;
  for (int k = 8; k > 0; k--) stirling = stirling / (a * a) + bernoulli[k - 1] / (2 * k * (2 * k - 1));
  return sqrt(a / (2 * PI)) * exp(-deviance(a, x) - stirling / a);
}

// The regularised integral of the gamma density below x, or above it.
INLINE T incomplete_gamma(const T a, const T x, const bool is_upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return NAN;
  if (x == 0 || isinf(a)) return is_upper;
  if (a == 0 || isinf(x)) return !is_upper;
  if (a > 20000) {
    // The first terms of Temme's expansion, where the loops below would be long.
    const T excess = (x - a) / a;
    const T eta = copysign(sqrt(2 * deviance(a, x) / a), excess);
    const T shape = fabs(eta) < REAL(0.01) ? eta / 12 - (T)1 / 3 : 1 / excess - 1 / eta;
    const T correction = exp(-deviance(a, x)) / sqrt(2 * PI * a) * shape;
    return erfc((is_upper ? eta : -eta) * sqrt(a / 2)) / 2 + (is_upper ? correction : -correction);
  }
  if (x < a + 1) {
    T term = 1 / a;
    T sum = term;
    for (int k = 1; k < 2000 && term > sum * EPSILON / 4; k++) sum += term *= x / (a + k);
    return is_upper ? 1 - sum * gamma_weight(a, x) : sum * gamma_weight(a, x);
  }
  // Legendre's continued fraction, from a depth at which it has converged.
  T tail = 0;
  for (int k = (sizeof(T) == 4 ? 30 : 100) + 3 * sqrt(a); k > 0; k--) tail = k * (a - k) / (x - a + 2 * k + 1 + tail);
  const T upper = gamma_weight(a, x) / (x - a + 1 + tail);
  return is_upper ? upper : 1 - upper;
}
