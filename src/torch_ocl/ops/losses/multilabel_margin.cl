{# A sample's loss; or, given `grad`, the gradient of its scores. Its labels end at the first -1. #}
{% include "kernels/summation.cl" %}
{% call kernel_for_each("sample") %}
  const index_t row = sample * classes;
  index_t labels = classes;
  for (index_t at = classes - 1; at >= 0; at--) {
    if (target[row + at] < -1 || target[row + at] >= classes) {
      RAISE(out_of_range);
      return;
    }
    if (target[row + at] == -1) labels = at;
  }
  {% if grad %}
  const x_t slope = LOAD(grad, sample * grad_stride) / classes / divisor;
  {% else %}
  for (index_t at = 0; at < labels; at++) STORE(is_target, row + target[row + at], 1);
  {% endif %}

  x_t sum = 0, lost = 0;
  for (index_t at = 0; at < labels; at++) {
    const long label = target[row + at];
    index_t violations = 0;
    for (index_t other = 0; other < classes; other++) {
      const x_t excess = 1 - LOAD(x, row + label) + LOAD(x, row + other);
      if (LOAD(is_target, row + other) != 0 || !(excess > 0)) continue;
      {% if grad %}
      violations++;
      grad_x[row + other] += slope;
      {% else %}
      ADD(x_t, sum, lost, excess);
      {% endif %}
    }
    {% if grad %}
    if (violations) grad_x[row + label] -= violations * slope;
    {% endif %}
  }
  {% if not grad %}
  STORE(losses, sample, sum / classes);
  {% endif %}
{% endcall %}
