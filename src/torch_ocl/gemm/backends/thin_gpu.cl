{# Work-items read b once, in the order of its memory, and then add their sums over k through local memory.
   With a twin, which is laid out as b is, the group's second half reads that. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
#define ROWS {{ ROWS }}
#define ACROSS {{ ACROSS }}
#define SIDES {{ 2 if twin is defined else 1 }}
#define DEEP (256 / SIDES / ACROSS)
#define OWN_N (b_ALONG_ROWS ? b_WIDTH : 1)
#define OWN_K (b_ALONG_ROWS ? 1 : b_WIDTH)
#define COLUMNS (ACROSS * OWN_N)

{% call batchable_kernel("float", "SIDES * DEEP * (ROWS * COLUMNS + 1)") %}
  __local float (*const partial)[ROWS * COLUMNS + 1] = (__local float (*)[ROWS * COLUMNS + 1])shared;
  const int side = SIDES > 1 ? get_local_id(0) / (256 / SIDES) : 0;
  const int item = get_local_id(0) - side * (256 / SIDES);
  __global const b_stored* const wide = {{ "side ? twin : b" if twin is defined else "b" }};
  const int item_n = b_ALONG_ROWS ? item % ACROSS : item / DEEP;
  const int item_k = b_ALONG_ROWS ? item / ACROSS : item % DEEP;
  const index_t a_first = group % tiles_m * ROWS;
  const index_t b_first = group / tiles_m % tiles_n * COLUMNS;
  const index_t matrix = group / tiles_m / tiles_n;
  LOCATE_MATRIX(a, matrix);
  LOCATE_MATRIX(b, matrix);
  place_t a_row[ROWS], b_row;
  LOCATE_ROW(b, b_row, b_first + item_n * OWN_N);
  float sums[ROWS][OWN_N];
  UNROLL for (int i = 0; i < ROWS; i++) {
    LOCATE_ROW(a, a_row[i], a_first + i);
    UNROLL for (int j = 0; j < OWN_N; j++) sums[i][j] = 0;
  }

  for (index_t start = item_k * OWN_K; start < b_columns; start += 4 * (DEEP * OWN_K)) {
    VECTOR(b_stored, b_WIDTH) bits[4];
    UNROLL for (int part = 0; part < 4; part++) {
      place_t k;
      LOCATE_COLUMN(b, k, start + part * (DEEP * OWN_K));
      bits[part] = 0;
      if (EXISTS(b, b_row, k)) bits[part] = READ(b_WIDTH, b_stored, wide + OFFSET(b, b_row, k));
    }
    UNROLL for (int part = 0; part < 4; part++) {
      {% if A.width > 1 %}
      place_t k;
      LOCATE_COLUMN(a, k, start + part * (DEEP * OWN_K));
      UNROLL for (int i = 0; i < ROWS; i++) {
        PACKED(a_WIDTH, a) packed = 0;
        if (EXISTS(a, a_row[i], k)) packed = LOAD_PACKED(a_WIDTH, a, OFFSET(a, a_row[i], k));
        {% if uses_dots %}
        {% for word in "xyzw" %}
        sums[i][0] = add_packed_dot(packed.{{ word }}, as_uint4(bits[part]).{{ word }}, sums[i][0]);
        {% endfor %}
        {% else %}
        const VECTOR(float, a_WIDTH) factors = UNPACK(a_WIDTH, a)(packed), values = DECODE(b_WIDTH, b)(bits[part]);
        UNROLL for (int lane = 0; lane < OWN_K; lane++) {
          sums[i][0] += LANE(float, factors, lane) * LANE(float, values, lane);
        }
        {% endif %}
      }
      {% else %}
      const VECTOR(float, b_WIDTH) values = DECODE(b_WIDTH, b)(bits[part]);
      UNROLL for (int lane = 0; lane < OWN_K; lane++) {
        place_t k;
        LOCATE_COLUMN(a, k, start + part * (DEEP * OWN_K) + lane);
        UNROLL for (int i = 0; i < ROWS; i++) {
          const float factor = EXISTS(a, a_row[i], k) ? LOAD(a, OFFSET(a, a_row[i], k)) : 0.0f;
          UNROLL for (int j = 0; j < OWN_N; j++) sums[i][j] += factor * LANE(float, values, lane + j);
        }
      }
      {% endif %}
    }
  }

  UNROLL for (int i = 0; i < ROWS; i++) {
    UNROLL for (int j = 0; j < OWN_N; j++) partial[side * DEEP + item_k][i * COLUMNS + item_n * OWN_N + j] = sums[i][j];
  }
  BARRIER();
  if (side == 0 && item < ROWS * COLUMNS) {
    float sum = 0;
    for (int k = 0; k < DEEP; k++) sum += partial[k][item];
    {% if twin is defined %}
    float twin_sum = 0;
    for (int k = 0; k < DEEP; k++) twin_sum += partial[DEEP + k][item];
    {% endif %}
    const index_t row = a_first + item / COLUMNS;
    const index_t column = b_first + item % COLUMNS;
    FINISH_ONE(sum, matrix, row, column);
  }
{% endcall %}
