{# Writes a rectangle of the weights, or the rows that `indices` name. A work-item takes `PIECES` pieces of a row. #}
{% include "gemm/packed/decoding.cl" %}
#define WIDTH {{ WIDTH }}  // of a piece

{% call kernel() %}
  DECLARE_TABLE();
  if (get_global_id(0) >= count) return;
  index_t out_row = get_global_id(0);
  const index_t first = DIVMOD(out_row, items_in_row) * {{ PIECES }} * WIDTH;
  {% if indices %}
  if (indices[out_row] < 0 || indices[out_row] >= rows) {
    RAISE(bad_index);
    return;
  }
  const index_t row = indices[out_row];
  {% else %}
  const index_t row = first_row + out_row;
  {% endif %}
  const index_t start = out_row * out_columns;

  {% if is_ragged %}
  const long flat = (long)row * columns + first_column;
  const index_t flat_run = (flat + first) >> 4, column = first - (flat & 15);
  if (column >= out_columns) return;
  const float16 weights = WEIGHTS_AT(row, flat_run >> 1, flat_run & 1);
  UNROLL for (int i = 0; i < 16; i++) {
    if (column + i >= 0 && column + i < out_columns) STORE(out, start + column + i, LANE(float, weights, i));
  }
  {% else %}
  const index_t first_chunk = row * (columns >> 5) + (first_column >> 5);
  {% if device.is_gpu %}
  const float16 weights = WEIGHTS_AT(row, first_chunk + (first >> 5), first >> 4 & 1);
  const float8 eight = first & 8 ? weights.hi : weights.lo;
  STOREN(WIDTH, out, start + first, {{ "eight" if WIDTH == 8 else "first & 4 ? eight.hi : eight.lo" }});
  {% else %}
  for (index_t column = first; column < MIN(first + {{ PIECES }} * WIDTH, out_columns); column += 32) {
    UNROLL for (int run = 0; run < 2; run++) {
      const float16 weights = WEIGHTS_AT(row, first_chunk + (column >> 5), run);
      STOREN(8, out, start + column + 16 * run, weights.lo);
      STOREN(8, out, start + column + 16 * run + 8, weights.hi);
    }
  }
  {% endif %}
  {% endif %}
{% endcall %}
