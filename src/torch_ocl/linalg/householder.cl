{# Reflectors H = I - tau v v^H with v[0] = 1, in LAPACK's convention. #}
{% include "linalg/team.cl" %}

// Finds the H whose adjoint takes x to (beta, 0, ...), and returns the real beta. x[1:] becomes v[1:].
INLINE R make_reflector(__global T* x, const index_t n, __global T* tau, __local T* scratch) {
  const T head = x[0];
  const R least = ldexp((R)1, -LARGEST_EXPONENT / 2), most = 1 / least;
  R tail, largest = 1, unit = 1;
  // Only squares that might leave the range cost a second pass, over a scaled x.
  for (bool is_scaled = false;; is_scaled = true) {
    tail = real_part(inner_product(x + 1, x + 1, n - 1, scratch));
    if (is_scaled || (tail > least && tail + squared_modulus(head) < most)) break;
    largest = 0;
    SHARE(i, 1, n) largest = MAX(largest, one_norm(x[i]));
    largest = team_max(largest, scratch);
    unit = unit_for(MAX(largest, one_norm(head)));
    SHARE(i, 1, n) x[i] *= unit;
  }
  const T alpha = head * unit;
  const bool is_reduced = largest == 0 && tail == 0 && imaginary_part(alpha) == 0;
  const R beta = -copysign(sqrt(squared_modulus(alpha) + tail), real_part(alpha));
  divide_column(x + 1, is_reduced ? ONE : alpha - from_real(beta), n - 1);
  if (MEMBER == 0) *tau = is_reduced ? ZERO : (from_real(beta) - alpha) / beta;
  SYNC();
  return is_reduced ? real_part(head) : beta / unit;
}

// y = H y. It does not read v[0].
INLINE void reflect(__global T* y, __global const T* v, const T tau, const index_t n, __local T* scratch) {
  const T head = y[0];
  const T factor = times(tau, head + inner_product(v + 1, y + 1, n - 1, scratch));
  subtract_multiple(y + 1, factor, v + 1, n - 1);
  if (MEMBER == 0) y[0] = head - factor;
  SYNC();
}
