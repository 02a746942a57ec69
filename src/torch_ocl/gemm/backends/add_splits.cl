{# Adds the partial sums of a product that was split along k, in a fixed order, and applies the epilogue. #}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}

{% call kernel_for_each("item") %}
  index_t matrix = item;
  const index_t column = DIVMOD(matrix, n);
  const index_t row = DIVMOD(matrix, m);
  T sum = 0;
  {% if sums %}
  const index_t size = m.value * n.value;
  const index_t first = matrix * splits * size + row * n.value + column;
  index_t split = 0;
  for (; split + 8 <= splits; split += 8) {
    sums_t eight = 0;
    UNROLL for (int i = 0; i < 8; i++) eight += sums[first + (split + i) * size];
    sum += eight;
  }
  for (; split < splits; split++) sum += sums[first + split * size];
  {% endif %}
  FINISH_ONE(sum, matrix, row, column);
{% endcall %}
