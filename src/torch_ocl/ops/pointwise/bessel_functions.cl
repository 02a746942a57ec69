{# Orders 0 and 1. Series and integrals serve up to FAR, and Hankel's asymptotic expansions beyond. #}
#define FAR {{ 20 if compute | c_type == "double" else 9 }}
#define EULER_GAMMA REAL(0.57721566490153286061)

// The ratio of term k to the one before in Hankel's expansions.
INLINE T hankel_ratio(const int order, const int k, const T x) {
  return (4 * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
}

// exp(-|a|) * I(order, a)
INLINE T scaled_bessel_i(const int order, const T a) {
  const T x = fabs(a);
  T sum = 1;
  if (x < FAR) {
    for (int k = 2 * FAR + 4; k > 0; k--) sum = 1 + sum * (x / (2 * k)) * (x / (2 * (k + order)));
    sum *= exp(-x) * (order ? x / 2 : 1);
  } else {
    for (int k = 2 * FAR; k > 0; k--) sum = 1 - sum * hankel_ratio(order, k, x);
    sum *= INVERSE_SQRT_2PI / sqrt(x);
  }
  return order ? copysign(sum, a) : sum;
}

INLINE T bessel_i(const int order, const T a) { return scaled_bessel_i(order, a) * exp(fabs(a)); }

// exp(x) * K(order, x) is the integral of exp(x - x cosh(t)) cosh(order t), for which the trapezoid rule is exact
// to rounding.
INLINE T scaled_bessel_k(const int order, const T x) {
  if (!(x > 0) || isinf(x)) return x == 0 ? INFINITY : x > 0 ? 0 : NAN;
  if (x < REAL(1e-18)) return order ? 1 / x : LN2 - EULER_GAMMA - log(x);
  const T spacing = REAL(0.5) / sqrt(x + 6);
  T sum = REAL(0.5);
  for (int k = 1; k < 300; k++) {
    const T half_sinh = sinh(k * spacing / 2);
    const T rise = 2 * half_sinh * half_sinh;
    if (x * rise > 45) break;
    sum += exp(-x * rise) * (1 + order * rise);
  }
  return sum * spacing;
}

// Sets J(order, x) and Y(order, x) for x > 0.
INLINE void bessel_pair(const int order, const T x, T* j, T* y) {
  if (!(x < FAR)) {
    T even = 1;
    T odd = 0;
    for (int k = 2 * FAR; k > 0; k--) {
      const T ratio = hankel_ratio(order, k, x);
      const T next_odd = even * ratio;
      even = 1 - odd * ratio;
      odd = next_odd;
    }
    const T cosine = order ? sin(x) - cos(x) : cos(x) + sin(x);
    const T sine = order ? -sin(x) - cos(x) : sin(x) - cos(x);
    *j = (even * cosine - odd * sine) / sqrt(PI * x);
    *y = (even * sine + odd * cosine) / sqrt(PI * x);
    return;
  }
  const T logarithm = log(x) - LN2 + EULER_GAMMA;
  if (x < REAL(1e-9)) {
    *j = order ? x / 2 : 1;
    *y = 2 / PI * (order ? -1 / x : logarithm);
    return;
  }
  // Miller's recurrence runs down the orders, from where they have died away. Neumann's series then give Y.
  T even = REAL(1e-30);
  T odd = 0;
  T norm = 0;
  T neumann = 0;
  for (int k = x < REAL(0.01) ? 3 : x < 1 ? 5 + FAR / 5 : 4 + FAR / 2 + x * REAL(0.75); k > 0; k--) {
    const T lower_odd = 4 * k / x * even - odd;
    norm += 2 * even;
    neumann += (k & 1 ? -1 : 1) * (order ? lower_odd - odd : 2 * even) / k;
    odd = lower_odd;
    even = (4 * k - 2) / x * odd - even;
  }
  norm += even;
  *j = (order ? odd : even) / norm;
  *y = 2 / PI * (logarithm * *j + (order ? neumann / norm - even / norm / x : -neumann / norm));
}

INLINE T bessel_j(const int order, const T a) {
  T j, y;
  bessel_pair(order, fabs(a), &j, &y);
  return order && a < 0 ? -j : j;
}

INLINE T bessel_y(const int order, const T a) {
  if (a < 0) return NAN;
  T j, y;
  bessel_pair(order, fabs(a), &j, &y);
  return y;
}
