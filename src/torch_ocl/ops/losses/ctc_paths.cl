{# A work-group walks one sample through time. Its states are its labels, with blanks between and around them.
   The backward recursion is the forward one with time and states reversed. #}
#define MIRRORED(index, count) ({{ "index" if losses else "count - 1 - (index)" }})
#define PATH(step, state) ((sample * max_steps + MIRRORED(step, steps)) * max_states + MIRRORED(state, states))
#define EMITTED(step) LOAD(log_probs, (MIRRORED(step, steps) * batch + sample) * classes + label)
#define AHEAD 8
{% include "ops/losses/ctc_sums.cl" %}

{% macro find_label() %}
  long label = state % 2 ? labels[MIRRORED(state, states) / 2] : blank;
  if (label < 0 || label >= classes) {
    RAISE(out_of_range);
    label = blank;
  }
  const bool may_skip = state % 2 && state > 1 && label != labels[MIRRORED(state - 2, states) / 2];
{% endmacro %}

{# Declares `reached`, from the step before, which EARLIER(state) reads. #}
{% macro advance(emitted) %}
  paths_t reached = state < 2 ? 0 : -INFINITY;
  if (step > 0) {
    const paths_t moved = state > 0 ? EARLIER(state - 1) : -INFINITY;
    reached = log_sum(EARLIER(state), moved, may_skip ? EARLIER(state - 2) : -INFINITY);
  }
  reached += {{ emitted }};
  STORE(paths, PATH(step, state), reached);
{% endmacro %}

{% call kernel() %}
  const index_t sample = get_group_id(0);
  const index_t steps = spans[3 * sample];
  const index_t states = 2 * spans[3 * sample + 1] + 1;
  __global const long* const labels = targets + spans[3 * sample + 2];
{% if is_resident %}
  // Each state has a work-item, so that no step waits for global memory.
  __local paths_t latest[2][{{ local_size[0] }}];
  #define EARLIER(state) latest[~step & 1][state]
  const bool is_live = get_local_id(0) < states && steps > 0;
  const index_t state = is_live ? get_local_id(0) : 0;
  {{ find_label() }}
  paths_t coming[AHEAD];
  EACH(j, AHEAD) coming[j] = is_live && j < steps ? EMITTED(j) : 0;
  index_t first = 0;
  do {
    EACH(j, AHEAD) {
      const index_t step = first + j;
      if (is_live && step < steps) {
        {{ advance("coming[j]") }}
        latest[step & 1][state] = reached;
        coming[j] = EMITTED(MIN(step + AHEAD, steps - 1));
      }
      BARRIER();
    }
  } while ((first += AHEAD) < steps);
  barrier(CLK_GLOBAL_MEM_FENCE);
{% else %}
  #define EARLIER(state) LOAD(paths, PATH(step - 1, state))
  for (index_t step = 0; step < steps; step++) {
    for (index_t state = get_local_id(0); state < states; state += {{ local_size[0] }}) {
      {{ find_label() }}
      {{ advance("EMITTED(step)") }}
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
{% endif %}
  {% if losses %}
  if (get_local_id(0) == 0) STORE(losses, sample, loss_of(paths, PATH(steps - 1, 0), steps, states));
  {% endif %}
{% endcall %}
