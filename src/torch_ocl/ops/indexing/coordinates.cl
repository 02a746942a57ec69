{# An element at which the running count rises writes its coordinates to that row of `out`. #}
{% call kernel_for_each("element") %}
  const index_t row = element ? counts[element - 1] : 0;
  if (counts[element] == row || row >= rows) return;
  index_t rest = element;
  UNROLL for (int dim = {{ sizes.length - 1 }}; dim >= 0; dim--) {
    out[row * strides[0] + dim * strides[1]] = DIVMOD(rest, sizes[dim]);
  }
{% endcall %}
