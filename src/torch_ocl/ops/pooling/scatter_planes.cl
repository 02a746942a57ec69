{# A max pooling's gradient. A work-item owns a whole plane, so it may add wherever the indices point. #}
{% call kernel_for_each("plane") %}
  __global grad_x_t* const sums = grad_x + plane * inputs;
  for (long at = 0; at < inputs; at++) sums[at] = 0;
  for (long at = plane * outputs; at < (plane + 1) * outputs; at++) {
    const long chosen = indices[at];
    if (chosen >= 0 && chosen < inputs) sums[chosen] += LOAD(grad, at);
  }
{% endcall %}
