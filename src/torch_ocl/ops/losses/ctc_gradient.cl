{# For one step of one sample: each class's probability, less the share of all paths that emit it there. #}
{% include "ops/losses/ctc_sums.cl" %}
{% call kernel_for_each("frame") %}
  const index_t step = frame / batch;
  const index_t sample = frame % batch;
  const index_t row = frame * classes;
  const index_t steps = spans[3 * sample];
  const index_t states = 2 * spans[3 * sample + 1] + 1;
  // The forward's result may have been rounded to 16 bits, which is too coarse for an exponent.
  const grad_x_t loss = loss_of(alpha, (sample * max_steps + steps - 1) * max_states, steps, states);
  const grad_x_t scale = LOAD(grad, sample);
  const bool counts = step < steps && !(zero_infinity && loss == INFINITY);
  for (index_t at = row; at < row + classes; at++) {
    STORE(grad_x, at, !counts ? 0 : loss == INFINITY ? NAN : exp(LOAD(log_probs, at)) * scale);
  }
  if (!counts) return;

  const index_t first = (sample * max_steps + step) * max_states;
  for (index_t state = 0; state < states; state++) {
    const long label = state % 2 ? targets[spans[3 * sample + 2] + state / 2] : blank;
    if (label < 0 || label >= classes) continue;
    const grad_x_t share =
        exp(LOAD(alpha, first + state) + LOAD(beta, first + state) + loss - LOAD(log_probs, row + label));
    STORE(grad_x, row + label, LOAD(grad_x, row + label) - share * scale);
  }
{% endcall %}
