{# flex_attention's parts of the kernels. flex.py describes the statements in `flex`. #}
{% import "attention/visits.cl" as visiting %}
{% macro definitions() %}
{% include flex.header %}
{{ visiting.constants() }}
#define STATES_OF(row) (states + WRAPPED(batch, state_batches) * states_strides[0] + \
  WRAPPED(head, state_heads) * states_strides[1] + DIVIDE(row, query_step) * states_strides[2])
#define STATE(row, column) STATES_OF(row)[DIVIDE(column, key_step) * states_strides[3]]
{% endmacro %}

{% macro declare_failures() %}
  {% for name in flex.failures %}
  int has_{{ name }} = 0;
  {% endfor %}
{% endmacro %}

{# After the loop, since a store within it would keep the compiler from sharing loads of captured tensors. #}
{% macro raise_failures() %}
  {% for name in flex.failures %}
  if (has_{{ name }}) RAISE({{ name }});
  {% endfor %}
{% endmacro %}

{% macro block_definitions() %}
{{ definitions() }}
#define NEAREST_INNER(c) MIN(tile + INNER(c), inner_length - 1)
{% set outer_name, inner_name = ("QUERY", "KEY") if queries_are_outer else ("KEY", "QUERY") %}
#define NEAREST_{{ outer_name }} NEAREST_OUTER_ROW(r)
#define NEAREST_{{ inner_name }} NEAREST_INNER(c)
#define {{ outer_name }}_INDEX {{ "NEAREST_OUTER_ROW(r)" if flex.clamps else "OUTER_ROW(r)" }}
#define {{ inner_name }}_INDEX {{ "NEAREST_INNER(c)" if flex.clamps else "(tile + INNER(c))" }}
{% if tiling.backend == "vectors" %}
#define EACH_UNROLLED_LANE UNROLL for (int lane = 0; lane < WIDTH; lane++)
{% else %}
#define EACH_UNROLLED_LANE EACH_LANE
{% endif %}
{% if peaks is not defined %}
// The backward pass gets the logsumexp in powers of two, and as minus infinity where a row is fully masked.
#undef WEIGHT
#define WEIGHT(logit, base, remainder) \
  power_of_two((logit) * (LOGIT_UNIT * M_LOG2E_F) - LARGER((real)(base), (real)(-FLT_MAX)))
{% endif %}
{% endmacro %}

{% macro modify_and_mask() %}
    {% if flex.gradient %}
    real unmodified[ROWS][COLUMNS];
    EACH_SCORE(r, c) unmodified[r][c] = scores[r][c];
    {% endif %}
    {% if flex.score %}
    EACH_SCORE(r, c) {
      const real score = scores[r][c];
      real result;
      {{ flex.score }}
      scores[r][c] = result;
    }
    {% endif %}
    {% if flex.mask or visits is defined and straddles %}
    if ({{ "VISIT_STATE(visit) != FULL" if visits is defined else "true" }}) EACH_SCORE(r, c) {
      real verdict;
      EACH_UNROLLED_LANE {
        bool is_allowed = true;
        {{ flex.mask }}
        {% if visits is defined and straddles %}
        if (VISIT_STATE(visit) == MIXED) {
          const int state = STATE(NEAREST_QUERY, NEAREST_KEY);
          is_allowed = state == PARTIAL ? is_allowed : state == FULL;
        }
        {% endif %}
        LANE(float, verdict, lane) = is_allowed ? 1.0f : 0.0f;
      }
      scores[r][c] = verdict != 0 ? scores[r][c] : (real)(-INFINITY);
    }
    {% endif %}
    {% if flex.score and not queries_are_outer %}
    if (tile + TILE > queries) {  // their zeros would not cancel an infinite weight
      const int remaining = queries - tile;
      EACH_SCORE(r, c) scores[r][c] = INNER(c) < remaining ? scores[r][c] : (real)(-INFINITY);
    }
    {% endif %}
{% endmacro %}

{% macro decoding_definitions() %}
{{ definitions() }}
#define QUERY_INDEX row
#define KEY_INDEX (tile + k)
#define EACH_UNROLLED_LANE for (int lane = 0; lane < 1; lane++)
{% if states is defined %}

// The first key from `key` on whose block is not skipped, or one at or beyond `end`.
INLINE index_t first_listed(__global const uchar* states, const index_t stride, const index_t step, index_t key,
                            index_t column, const index_t end) {
  while (key < end && states[column * stride] == SKIPPED) key = ++column * step;
  return key;
}
#define FIRST_LISTED(key) \
  first_listed(STATES_OF(row), states_strides[3], key_step.value, key, DIVIDE(key, key_step), end)
{% else %}
#define FIRST_LISTED(key) (key)
{% endif %}
{% endmacro %}

{% macro decode() %}
      const int state = {{ "STATE(row, tile + k)" if states is defined else "PARTIAL" }};
      bool is_allowed = state != SKIPPED;
      if (state == PARTIAL) {
        {{ flex.mask }}
      }
      float result = score = logits[k];
      if (state != SKIPPED) {
        {{ flex.score }}
      }
      logits[k] = is_allowed ? result : -INFINITY;
{% endmacro %}
