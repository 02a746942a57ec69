{% call kernel_for_each("i") %}
  out[i] = (i == 0) | (LOAD(items, i * stride) != LOAD(items, MAX(i - 1, 0) * stride));
{% endcall %}
