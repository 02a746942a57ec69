{# The gradients of the key, the value or both. Queries beyond the last are zeros, and so add nothing. #}
{% set queries_are_outer, outer, inner = false, ["key", "value"] if grad_key else ["key"], ["query", "grad_out"] %}
{% set statistics = [logsumexp, remainder, expected, query_draws] | select | list %}
{% import "attention/blocks.cl" as shared with context %}
{{ shared.definitions() }}

{% call kernel() %}
  {{ shared.locate() }}
  real key_sums[ROWS][DIMS], value_sums[ROWS][DIMS];
  CLEAR(key_sums);
  CLEAR(value_sums);

  {% call shared.for_each_tile() %}
    real scores[ROWS][COLUMNS], slopes[ROWS][COLUMNS];
    MULTIPLY(scores, key, query);
    {% if grad_key %}
    MULTIPLY(slopes, value, grad_out);
    {% endif %}
    {{ shared.await_logits(pending=1 if grad_key else 0) }}
    EACH_SCORE(r, c) {
      scores[r][c] = WEIGHT(scores[r][c], STATISTIC(logsumexp, c), {{ "STATISTIC(remainder, c)" if remainder else 0 }});
    }
    {% if grad_key %}
    AWAIT_SCORES(slopes, 0);
    {% endif %}
    EACH_SCORE(r, c) {
      const real kept = UNLESS_DROPPED(scores[r][c], r, c);
      {% if grad_key and query_draws %}
      slopes[r][c] = kept * kept_scale * slopes[r][c] - scores[r][c] * STATISTIC(expected, c);
      {% elif grad_key %}
      slopes[r][c] = kept * (slopes[r][c] - STATISTIC(expected, c));
      {% endif %}
      scores[r][c] = kept;
    }
    {% if flex is defined and flex.gradient and grad_key %}
    {{ shared.differentiate("slopes") }}
    {% endif %}
    {# Slopes that wait for a product keep all their terms in registers, so a lean tiling spends them first. #}
    {% if grad_value and not tiling.is_lean %}
    ACCUMULATE(value_sums, scores, grad_out);
    {% endif %}
    {% if grad_key %}
    ACCUMULATE(key_sums, slopes, query);
    AWAIT_SUMS(key_sums);
    {% endif %}
    {% if grad_value and tiling.is_lean %}
    ACCUMULATE(value_sums, scores, grad_out);
    {% endif %}
    {% if grad_value %}
    AWAIT_SUMS(value_sums);
    {% endif %}
  {% endcall %}

  {% if grad_key %}
  STORE_ROWS(grad_key, key_sums, scale);
  {% endif %}
  {% if grad_value %}
  STORE_ROWS(grad_value, value_sums, kept_scale);
  {% endif %}
{% endcall %}
