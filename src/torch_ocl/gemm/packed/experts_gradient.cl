{# out[pair] = gradient[pair] @ the matrix that indices[pair] names. A work-item sums one run of columns, in stretches
   of 256 rows, which keeps rounding errors small. #}
{% include "gemm/packed/decoding.cl" %}

{% call kernel() %}
  DECLARE_TABLE();
  if (get_global_id(0) >= count) return;
  index_t pair = get_global_id(0);
  const index_t run = DIVMOD(pair, runs);
  if (indices[pair] < 0 || indices[pair] >= experts) {
    RAISE(bad_index);
    return;
  }
  const index_t first_row = indices[pair] * rows;
  float16 total = 0;
  for (index_t first = 0; first < rows; first += 256) {
    float16 stretch = 0;
    for (index_t i = first; i < MIN(first + 256, rows); i++) {
      const index_t flat_chunk = (first_row + i) * (runs.value >> 1) + (run >> 1);
      stretch += LOAD(gradient, pair * rows + i) * WEIGHTS_AT(first_row + i, flat_chunk, run & 1);
    }
    total += stretch;
  }
  const index_t at = 16 * get_global_id(0);
  STOREN(8, out, at, total.lo);
  STOREN(8, out, at + 8, total.hi);
{% endcall %}
