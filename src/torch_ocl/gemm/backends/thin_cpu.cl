{# A work-item streams through its rows of b once, in the order of their memory. Each axis has one dimension.
   Sums over k go in stretches of 256, which keeps their rounding errors small. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
#define ROWS {{ ROWS }}
#define A_AT(row, k) (a_start + min((index_t)(row), a_rows - 1) * a_rows_strides[0] + (k) * a_columns_strides[0])
#define B_AT(row, k) (b_start + (b_first + (row)) * b_rows_strides[0] + (k) * b_columns_strides[0])

{% call batchable_kernel() %}
  const index_t matrix = group / tiles_n;
  const index_t b_first = group % tiles_n * tile_n;
  const int columns = min(tile_n, b_rows - b_first);
  LOCATE_MATRIX(a, matrix);
  LOCATE_MATRIX(b, matrix);
  float sums[ROWS][{{ MOST_N }}];

{% if B.along_rows %}
  float8 stretch[ROWS][{{ MOST_N // 8 }}];
  for (index_t first = 0; first < b_columns; first += 256) {
    const index_t end = min(b_columns, first + 256);
    UNROLL for (int i = 0; i < ROWS; i++) {
      for (int j = 0; j < columns; j += 8) stretch[i][j >> 3] = 0;
    }
    for (index_t k = first; k < end; k++) {
      float factors[ROWS];
      UNROLL for (int i = 0; i < ROWS; i++) factors[i] = LOAD(a, A_AT(i, k));
      int j = 0;
      for (; {{ is_dense | int }} && j + 8 <= columns; j += 8) {
        const float8 values = LOADN(8, b, B_AT(0, k) + j);
        UNROLL for (int i = 0; i < ROWS; i++) stretch[i][j >> 3] += factors[i] * values;
      }
      for (; j < columns; j++) {
        UNROLL for (int i = 0; i < ROWS; i++) LANE(float, stretch[i], j) += factors[i] * LOAD(b, B_AT(j, k));
      }
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
      for (int j = 0; j < columns; j++) sums[i][j] = (first ? sums[i][j] : 0) + LANE(float, stretch[i], j);
    }
  }
{% else %}
  for (int j = 0; j < columns; j++) {
    float8 total[ROWS] = {0};
    for (index_t first = 0; first < b_columns; first += 8 * 256) {
      const index_t end = min(b_columns, first + 8 * 256);
      float8 stretch[ROWS][2] = {0};
      index_t k = first;
      for (; {{ is_dense | int }} && k + 16 <= end; k += 16) {
        UNROLL for (int side = 0; side < 2; side++) {
          const float8 values = LOADN(8, b, B_AT(j, 0) + k + 8 * side);
          UNROLL for (int i = 0; i < ROWS; i++) stretch[i][side] += LOADN(8, a, A_AT(i, 0) + k + 8 * side) * values;
        }
      }
      for (; k < end; k++) {
        UNROLL for (int i = 0; i < ROWS; i++) stretch[i][0].s0 += LOAD(a, A_AT(i, k)) * LOAD(b, B_AT(j, k));
      }
      UNROLL for (int i = 0; i < ROWS; i++) total[i] += stretch[i][0] + stretch[i][1];
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
      const float4 four = total[i].lo + total[i].hi;
      sums[i][j] = (four.x + four.y) + (four.z + four.w);
    }
  }
{% endif %}

  LOCATE_RESULT(matrix);
  for (int i = 0; i < a_rows; i++) {
    place_t out_row;
    LOCATE_ROW(out, out_row, i);
    for (int j = 0; j < columns; j++) {
      const T result = FINISH(sums[i][j], i, b_first + j);
      WRITE_OUT(1, out_row, b_first + j, result);
    }
  }
{% endcall %}
