{# A work-item widens a stretch of x, which stays in the first cache, and streams that stretch of its rows past it. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
{% include "gemm/packed/decoding.cl" %}
#define TILE {{ TILE }}
#define X_ROWS {{ X_ROWS }}
#define STRETCH (128 / X_ROWS)  // in chunks

INLINE float sum_of(const float8 eight) {
  const float4 four = eight.lo + eight.hi;
  return (four.x + four.y) + (four.z + four.w);
}

{% call batchable_kernel() %}
  DECLARE_TABLE();
  const index_t first_x_row = DIVMOD(group, passes) * X_ROWS;
  const index_t first_column = group * TILE;
  const int columns = MIN(TILE, n - first_column);
  {% if indices %}
  if (indices[first_x_row] < 0 || indices[first_x_row] >= experts) {
    RAISE(bad_index);
    return;
  }
  const index_t first_row = indices[first_x_row] * n + first_column;
  #define X_ROW(i) DIVIDE(first_x_row, share)
  {% else %}
  const index_t first_row = first_column;
  #define X_ROW(i) MIN(first_x_row + (i), m - 1)
  {% endif %}

  float sums[TILE][X_ROWS];
  float8 factors[2 * STRETCH][X_ROWS][{{ 3 if FORMAT.has_offset else 2 }}];  // a run's halves, and then their sum
  for (index_t first = 0; first < chunks; first += STRETCH) {
    const int length = MIN(STRETCH, chunks - first);
    for (int run = 0; run < 2 * length; run++) {
      UNROLL for (int i = 0; i < X_ROWS; i++) {
        const index_t at = X_ROW(i) * x_stride + 32 * first + 16 * run;
        factors[run][i][0] = LOADN(8, x, at), factors[run][i][1] = LOADN(8, x, at + 8);
        {% if FORMAT.has_offset %}
        factors[run][i][2] = factors[run][i][0] + factors[run][i][1];
        {% endif %}
      }
    }
    for (int j = 0; j < columns; j++) {
      const index_t row = first_row + j, flat_first = row * chunks + first;
      __global const uchar* bytes = blocks + BLOCK_START(flat_first);
      float8 totals[2][X_ROWS] = {0};
      for (int start = 0; start < length; start += BLOCK_CHUNKS, bytes += BLOCK_BYTES) {
        UNROLL for (int chunk = 0; chunk < BLOCK_CHUNKS; chunk++) {
          UNROLL for (int side = 0; side < 2; side++) {
            const run_t run = DECODE_RUN(, block_at(bytes, table, 0), chunk, side, row, flat_first + start + chunk);
            UNROLL for (int i = 0; i < X_ROWS; i++) {
              const float8* const own = factors[2 * (start + chunk) + side][i];
              const float8 products = run.numbers.lo * own[0] + run.numbers.hi * own[1];
              {% if FORMAT.has_offset %}
              totals[0][i] += run.scale * products;
              totals[1][i] += run.offset * own[2];
              {% else %}
              totals[side][i] += run.scale * products;
              {% endif %}
            }
          }
        }
      }
      UNROLL for (int i = 0; i < X_ROWS; i++) {
        sums[j][i] = (first ? sums[j][i] : 0) + sum_of(totals[0][i] + totals[1][i]);
      }
    }
  }

  for (int i = 0; i < X_ROWS; i++) {
    for (int j = 0; j < columns; j++) FINISH_ONE(sums[j][i], 0, first_x_row + i, first_column + j);
  }
{% endcall %}
