{# Adds the partial sums of a product that was split along k, in a fixed order, and applies the epilogue. #}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
typedef VECTOR({{ T | c_type }}, out_WIDTH) run_t;

{% call kernel_for_each("item") %}
  index_t matrix = item * out_WIDTH;
  const index_t column = DIVMOD(matrix, n);
  const index_t row = DIVMOD(matrix, m);
  run_t sum = 0;
  {% if sums %}
  const index_t size = m.value * n.value;
  const index_t first = matrix * splits * size + row * n.value + column;
  index_t split = 0;
  for (; split + 8 <= splits; split += 8) {
    run_t eight = 0;
    UNROLL for (int i = 0; i < 8; i++) eight += LOADN(out_WIDTH, sums, first + (split + i) * size);
    sum += eight;
  }
  for (; split < splits; split++) sum += LOADN(out_WIDTH, sums, first + split * size);
  {% endif %}
  LOCATE_RESULT(matrix);
  UNROLL for (int i = 0; i < out_WIDTH; i++) LANE(T, sum, i) = FINISH(LANE(T, sum, i), row, column + i);
  place_t out_row;
  LOCATE_ROW(out, out_row, row);
  WRITE_OUT(out_WIDTH, out_row, column, sum);
{% endcall %}
