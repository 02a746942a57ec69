{# The gradients of the query and the bias. It also leaves `expected`, each query's grad_out . out, for the keys'. #}
{% set queries_are_outer, outer, inner = true, ["query", "grad_out"], ["key", "value"] %}
{% set statistics = [key_draws] | select | list %}
{% import "attention/blocks.cl" as shared with context %}
{{ shared.definitions() }}

{% call kernel() %}
  {{ shared.locate() }}
  real base[ROWS], lost[ROWS], mean[ROWS];
  LOAD_OUTER_STATISTIC(float, base, logsumexp, outer_head);
  {% if remainder %}
  LOAD_OUTER_STATISTIC(float, lost, remainder, outer_head);
  {% else %}
  EACH(r, ROWS) lost[r] = 0;
  {% endif %}
  EACH(r, ROWS) mean[r] = 0;
  EACH_RUN(out, r, run) {
    VECTOR(float, RUN) products = LOADN(RUN, out, RUN_OFFSET(out, r, run));
    products *= LOADN(RUN, whole_grad_out, RUN_OFFSET(whole_grad_out, r, run));
    float run_sum = 0;
    IN_RUN(i) run_sum += LANE(float, products, i);
    LANE(float, mean[r], lane) += run_sum;
  }
  ROW_SUM(mean);
  {% if grad_logsumexp is defined %}
  real pull[ROWS];
  LOAD_OUTER_STATISTIC(float, pull, grad_logsumexp, outer_head);
  EACH(r, ROWS) mean[r] -= pull[r] * M_LOG2E_F;
  {% endif %}
  STORE_OUTER_STATISTIC(expected, mean);

  real sums[ROWS][DIMS];
  CLEAR(sums);
  {% call shared.for_each_tile() %}
    real scores[ROWS][COLUMNS], slopes[ROWS][COLUMNS];
    MULTIPLY(scores, query, key);
    MULTIPLY(slopes, grad_out, value);
    {{ shared.await_logits(pending=1) }}
    EACH_SCORE(r, c) scores[r][c] = WEIGHT(scores[r][c], base[r], lost[r]);
    AWAIT_SCORES(slopes, 0);
    EACH_SCORE(r, c) scores[r][c] *= UNLESS_DROPPED(slopes[r][c], r, c) * kept_scale - mean[r];
    {% if flex is defined and flex.gradient %}
    {{ shared.differentiate("scores") }}
    {% endif %}
    {% if grad_bias %}
    EACH_SCORE(r, c) EACH_LANE {
      if (OUTER_ROW(r) < queries && tile + INNER(c) < keys) {
        STORE(grad_bias, BIAS_OFFSET(grad_bias, OUTER_ROW(r), tile + INNER(c)), LANE(float, scores[r][c], lane));
      }
    }
    {% endif %}
    ACCUMULATE(sums, scores, key);
    AWAIT_SUMS(sums);
  {% endcall %}
  STORE_ROWS(grad_query, sums, scale);
{% endcall %}
