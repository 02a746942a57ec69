{# softmax(query x key' * scale + bias) x value, with a running peak and total for each query. #}
{% set queries_are_outer, outer, inner = true, ["query"], ["key", "value"] %}
{% set statistics = [key_draws] | select | list %}
{% import "attention/blocks.cl" as shared with context %}
{{ shared.definitions() }}

{% call kernel() %}
  {{ shared.locate() }}
  real sums[ROWS][DIMS], peak[ROWS], total[ROWS];
  CLEAR(sums);
  EACH(r, ROWS) peak[r] = -INFINITY;
  EACH(r, ROWS) total[r] = 0;

  {% call shared.for_each_tile() %}
    real scores[ROWS][COLUMNS];
    MULTIPLY(scores, query, key);
    {{ shared.await_logits(pending=0) }}

    real new_peak[ROWS];
    EACH(r, ROWS) new_peak[r] = peak[r];
    EACH(c, COLUMNS) EACH(r, ROWS) new_peak[r] = LARGER(scores[r][c], new_peak[r]);
    ROW_MAX(new_peak);
    EACH(r, ROWS) {
      const real base = new_peak[r] == -INFINITY ? (real)(0) : new_peak[r] * LOGIT_UNIT;
      const real decay = WEIGHT(peak[r], base, 0);
      real tile_total = 0;
      EACH(c, COLUMNS) {
        const real weight = WEIGHT(scores[r][c], base, 0);
        tile_total += weight;
        scores[r][c] = UNLESS_DROPPED(weight, r, c);
      }
      peak[r] = new_peak[r];
      total[r] = total[r] * decay + tile_total;
      {# A peak seldom changes. Without the branch, Intel's compiler keeps the sums of matrix units twice. #}
      {% if tiling.backend == "matrix" and matrix_unit.c.slots("row") == 1 %}
      if (decay != 1.0f) EACH(d, DIMS / C_COUNT) SCALE_SUMS(sums[r] + d * C_COUNT, decay);
      {% else %}
      EACH(d, DIMS) sums[r][d] *= decay;
      {% endif %}
    }
    ACCUMULATE(sums, scores, value);
    AWAIT_SUMS(sums);
  {% endcall %}

  // A fully masked row gives zeros, and a logsumexp of zero.
  ROW_SUM(total);
  real factor[ROWS], logarithm[ROWS], lost[ROWS];
  EACH(r, ROWS) {
    const real base = total[r] == 0 ? (real)(0) : peak[r] * LOGIT_UNIT;
    const real log_total = total[r] == 0 ? (real)(0) : log(total[r]);
    factor[r] = total[r] == 0 ? (real)(0) : kept_scale / total[r];
    logarithm[r] = base + log_total;
    lost[r] = (base - logarithm[r] + log_total) * M_LOG2E_F;
  }
  {% if flex is defined %}
  EACH(r, ROWS) logarithm[r] = total[r] == 0 ? (real)(-INFINITY) : logarithm[r] * M_LOG2E_F;
  EACH(r, ROWS) peak[r] *= LOGIT_UNIT * M_LOG2E_F;
  STORE_OUTER_STATISTIC(peaks, peak);
  {% endif %}
  STORE_ROWS(out, sums, factor[r]);
  STORE_OUTER_STATISTIC(logsumexp, logarithm);
  {% if remainder %}
  STORE_OUTER_STATISTIC(remainder, lost);
  {% endif %}
{% endcall %}
