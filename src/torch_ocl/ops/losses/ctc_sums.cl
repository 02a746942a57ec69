{# Sums of probabilities, in logarithms. #}
typedef log_probs_t T;

INLINE T log_sum(const T a, const T b, const T c) {
  const T largest = fmax(a, fmax(b, c));
  const T shift = largest == -INFINITY ? 0 : largest;
  return shift + log(exp(a - shift) + exp(b - shift) + exp(c - shift));
}

// A path ends on the last label or on the blank after it. The last step's states start at `last_step`.
INLINE T loss_of(__global const T* const alpha, const index_t last_step, const index_t steps, const index_t states) {
  const T on_blank = steps > 0 ? alpha[last_step + states - 1] : states == 1 ? 0 : -INFINITY;
  const T on_label = steps > 0 && states > 1 ? alpha[last_step + states - 2] : -INFINITY;
  return -log_sum(on_blank, on_label, -INFINITY);
}
