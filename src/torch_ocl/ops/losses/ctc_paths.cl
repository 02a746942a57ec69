{# A work-group walks one sample through time. Its states are its labels, with blanks between and around them.
   The backward recursion is the forward one with time and states reversed. #}
#define MIRRORED(index, count) ({{ "index" if losses else "count - 1 - (index)" }})
#define PATH(step, state) ((sample * max_steps + MIRRORED(step, steps)) * max_states + MIRRORED(state, states))
{% include "ops/losses/ctc_sums.cl" %}

{% call kernel() %}
  const index_t sample = get_group_id(0);
  const index_t steps = spans[3 * sample];
  const index_t states = 2 * spans[3 * sample + 1] + 1;
  __global const long* const labels = targets + spans[3 * sample + 2];
  for (index_t step = 0; step < steps; step++) {
    for (index_t state = get_local_id(0); state < states; state += {{ local_size[0] }}) {
      long label = state % 2 ? labels[MIRRORED(state, states) / 2] : blank;
      if (label < 0 || label >= classes) {
        RAISE(out_of_range);
        label = blank;
      }
      paths_t before = state < 2 ? 0 : -INFINITY;
      if (step > 0) {
        const bool may_skip = state % 2 && state > 1 && label != labels[MIRRORED(state - 2, states) / 2];
        const paths_t stayed = LOAD(paths, PATH(step - 1, state));
        const paths_t moved = state > 0 ? LOAD(paths, PATH(step - 1, state - 1)) : -INFINITY;
        const paths_t skipped = may_skip ? LOAD(paths, PATH(step - 1, state - 2)) : -INFINITY;
        before = log_sum(stayed, moved, skipped);
      }
      const paths_t emitted = LOAD(log_probs, (MIRRORED(step, steps) * batch + sample) * classes + label);
      STORE(paths, PATH(step, state), before + emitted);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
  {% if losses %}
  if (get_local_id(0) == 0) STORE(losses, sample, loss_of(paths, PATH(steps - 1, 0), steps, states));
  {% endif %}
{% endcall %}
