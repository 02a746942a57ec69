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
#define STEP (DEEP * OWN_K)
{% set kept = ROWS * (B.width if B.along_rows and device.registers < 128 else A.width) %}
{% set parts = 4 if kept <= 8 or device.registers > 128 else 1 if kept > 16 and device.most_registers <= 64 else 2 %}
#define PARTS {{ parts }}  // a work-item's loads of b in flight
{% set fetches_a = B.along_rows or A.width == B.width %}

{# Past an edge, a load repeats the last one and its products are dropped. The loop so needs no branches. #}
{% macro fetch(first) %}
      {
        place_t k;
        LOCATE_COLUMN(b, k, min({{ first }}, b_columns - OWN_K));
        bits[part] = READ(1, PACKED(b_WIDTH, b), wide + OFFSET(b, b_row, k));
        {% if fetches_a %}
        LOCATE_COLUMN(a, k, min({{ first }}, b_columns - OWN_K));
        UNROLL for (int i = 0; i < ROWS; i++) a_bits[part][i] = LOAD_PACKED(a_WIDTH, a, OFFSET(a, a_row[i], k));
        {% endif %}
      }
{% endmacro %}

{% call batchable_kernel("float", "SIDES * DEEP * (ROWS * COLUMNS + 1)") %}
  __local float (*const partial)[ROWS * COLUMNS + 1] = (__local float (*)[ROWS * COLUMNS + 1])shared;
  const int side = SIDES > 1 ? (int)get_local_id(0) / (256 / SIDES) : 0;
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
  LOCATE_ROW(b, b_row, min(b_first + item_n * OWN_N, b_rows - OWN_N));
  float sums[ROWS][OWN_N];
  UNROLL for (int i = 0; i < ROWS; i++) {
    LOCATE_ROW(a, a_row[i], min(a_first + i, a_rows - 1));
    UNROLL for (int j = 0; j < OWN_N; j++) sums[i][j] = 0;
  }

  // Each round uses what the round before has fetched. Otherwise compilers move each load down to its use, as
  // they also do if the first fetch has no condition.
  PACKED(b_WIDTH, b) bits[PARTS];
  PACKED(a_WIDTH, a) a_bits[PARTS][ROWS];
  UNROLL for (int part = 0; part < PARTS; part++) {
    bits[part] = 0;
    UNROLL for (int i = 0; i < ROWS; i++) a_bits[part][i] = 0;
    if (part * STEP < b_columns) {{ fetch("item_k * OWN_K + part * STEP") }}
  }
  for (index_t start = item_k * OWN_K; start < b_columns; start += PARTS * STEP) {
    UNROLL for (int part = 0; part < PARTS; part++) {
      const index_t first = start + part * STEP;
      const VECTOR(float, b_WIDTH) values = UNPACK(b_WIDTH, b)(bits[part]);
      UNROLL for (int i = 0; i < ROWS; i++) {
        float more[OWN_N];
        UNROLL for (int j = 0; j < OWN_N; j++) more[j] = sums[i][j];
        {% if uses_dots %}
        {% for word in "xyzw" %}
        more[0] = add_packed_dot(a_bits[part][i].{{ word }}, bits[part].{{ word }}, more[0]);
        {% endfor %}
        {% else %}
        {% if fetches_a %}
        const VECTOR(float, a_WIDTH) factors = UNPACK(a_WIDTH, a)(a_bits[part][i]);
        {% endif %}
        UNROLL for (int lane = 0; lane < OWN_K; lane++) {
          {% if fetches_a %}
          const float factor = LANE(float, factors, lane);
          {% else %}
          place_t k;
          LOCATE_COLUMN(a, k, min(first, b_columns - OWN_K) + lane);
          const float factor = LOAD(a, OFFSET(a, a_row[i], k));
          {% endif %}
          UNROLL for (int j = 0; j < OWN_N; j++) more[j] += factor * LANE(float, values, lane + j);
        }
        {% endif %}
        UNROLL for (int j = 0; j < OWN_N; j++) sums[i][j] = first < b_columns ? more[j] : sums[i][j];
      }
      {{ fetch("first + PARTS * STEP") }}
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
