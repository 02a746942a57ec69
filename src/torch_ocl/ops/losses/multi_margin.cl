{# A sample's loss; or, given `grad`, the gradient of its scores. #}
{% include "kernels/summation.cl" %}
{% call kernel_for_each("sample") %}
  const long label = target[sample];
  if (label < 0 || label >= classes) {
    RAISE(out_of_range);
    return;
  }
  const index_t row = sample * classes;
  const x_t factor = {{ "LOAD(weight, label)" if weight else "(x_t)1" }} / classes
      {{ "* LOAD(grad, sample * grad_stride) / divisor" if grad }};
  x_t sum = 0, lost = 0;
  for (index_t other = 0; other < classes; other++) {
    const x_t excess = margin - LOAD(x, row + label) + LOAD(x, row + other);
    if (other == label || !(excess > 0)) continue;
    {% if grad %}
    const x_t slope = power == 1 ? 1 : 2 * excess;
    grad_x[row + other] = factor * slope;
    ADD(x_t, sum, lost, slope);
    {% else %}
    ADD(x_t, sum, lost, power == 1 ? excess : excess * excess);
    {% endif %}
  }
  {% if grad %}
  grad_x[row + label] = -factor * sum;
  {% else %}
  STORE(losses, sample, factor * sum);
  {% endif %}
{% endcall %}
