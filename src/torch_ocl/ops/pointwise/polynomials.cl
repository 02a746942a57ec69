{# Orthogonal polynomials. The degree is truncated, and a negative one gives zero. #}
INLINE T chebyshev(const char kind, const T x, const T degree) {
  const T n = trunc(degree);
  if (!(n > 0)) return n == 0;
  const T first = kind == 't' ? x : kind == 'u' ? 2 * x : kind == 'v' ? 2 * x - 1 : 2 * x + 1;
  if (fabs(x) == 1) return (x < 0 && fmod(n, 2) != 0 ? -1 : 1) * (1 + n * (first * x - 1));
  if (n > 8 && fabs(x) < 1) {
    const T angle = acos(x);
    if (kind == 't') return cos(n * angle);
    if (kind == 'u') return sin((n + 1) * angle) / sin(angle);
    return kind == 'v' ? cos((n + REAL(0.5)) * angle) / cos(angle / 2) : sin((n + REAL(0.5)) * angle) / sin(angle / 2);
  }
  // Outside [-1, 1] the values grow, so overflow ends the loop whatever the degree.
  T before = 1;
  T value = first;
  for (long k = 2; k <= n && value == value; k++) {
    const T next = 2 * x * value - before;
    before = value;
    value = next;
  }
  return value;
}

// `scale` is 2 for the physicists' polynomials and 1 for the probabilists'. Like PyTorch, it gives NaN for degrees
// that overflow nearly everywhere.
INLINE T hermite(const T scale, const T x, const T degree) {
  const T n = trunc(degree);
  if (!(n > 0)) return n == 0;
  if (n > (sizeof(T) == 4 ? 128 : 512)) return NAN;
  T before = 1;
  T value = scale * x;
  for (int k = 1; k < n; k++) {
    const T next = scale * (x * value - k * before);
    before = value;
    value = next;
  }
  return value;
}

INLINE T laguerre(const T x, const T degree) {
  if (degree <= -1) return 0;
  T before = 0;
  T value = 1;
  for (long k = 0; k + 1 <= degree && x != 0 && value == value; k++) {
    const T next = ((2 * k + 1 - x) * value - k * before) / (k + 1);
    before = value;
    value = next;
  }
  return value;
}

INLINE T legendre(const T x, const T degree) {
  if (degree <= -1) return 0;
  if (fabs(x) == 1) return x < 0 && fmod(trunc(degree), 2) != 0 ? -1 : 1;
  T before = 0;
  T value = 1;
  for (long k = 0; k + 1 <= degree && value == value; k++) {
    const T next = ((2 * k + 1) * x * value - k * before) / (k + 1);
    before = value;
    value = next;
  }
  return value;
}
