{# Work-items read b once, in the order of its memory, and then add their sums over k through local memory. #}
{% from "gemm/loaders/matrix.cl" import declare_place, locate, locate_batch, exists, offset %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set DEEP = 256 // ACROSS %}
{% set OWN_N, OWN_K = (B.width, 1) if B.along_rows else (1, B.width) %}
{% set COLUMNS = ACROSS * OWN_N %}
{{ declare_place() }}

{% call kernel() %}
  __local float partial[{{ DEEP }}][{{ ROWS * COLUMNS }} + 1];
  const int item = get_local_id(0);
  const int item_n = {{ "item %% %d" % ACROSS if B.along_rows else "item / %d" % DEEP }};
  const int item_k = {{ "item / %d" % ACROSS if B.along_rows else "item %% %d" % DEEP }};
  const index_t tile = get_group_id(0);
  const index_t a_first = tile % tiles_m * {{ ROWS }};
  const index_t b_first = tile / tiles_m % tiles_n * {{ COLUMNS }};
  const index_t matrix = tile / tiles_m / tiles_n;
  {{ locate_batch(A, "matrix") }}
  {{ locate_batch(B, "matrix") }}
  place_t a_row[{{ ROWS }}], b_row;
  {{ locate("b_row", B, "rows", "b_first + item_n * %d" % OWN_N) }}
  float sums[{{ ROWS }}][{{ OWN_N }}];
  UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
    {{ locate("a_row[i]", A, "rows", "a_first + i") }}
    UNROLL for (int j = 0; j < {{ OWN_N }}; j++) sums[i][j] = 0;
  }

  for (index_t start = item_k * {{ OWN_K }}; start < b_columns; start += 4 * {{ DEEP * OWN_K }}) {
    VECTOR(b_stored, {{ B.width }}) bits[4];
    UNROLL for (int part = 0; part < 4; part++) {
      place_t k;
      {{ locate("k", B, "columns", "start + part * %d" % (DEEP * OWN_K)) }}
      bits[part] = 0;
      if {{ exists(B, "b_row", "k") }} bits[part] = READ({{ B.width }}, b_stored, b + {{ offset(B, "b_row", "k") }});
    }
    UNROLL for (int part = 0; part < 4; part++) {
      const VECTOR(float, {{ B.width }}) values = DECODE({{ B.width }}, b)(bits[part]);
      UNROLL for (int lane = 0; lane < {{ OWN_K }}; lane++) {
        place_t k;
        {{ locate("k", A, "columns", "start + part * %d + lane" % (DEEP * OWN_K)) }}
        UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
          const float factor = {{ exists(A, "a_row[i]", "k") }} ? LOAD(a, {{ offset(A, "a_row[i]", "k") }}) : 0.0f;
          UNROLL for (int j = 0; j < {{ OWN_N }}; j++) sums[i][j] += factor * LANE(float, values, lane + j);
        }
      }
    }
  }

  UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
    UNROLL for (int j = 0; j < {{ OWN_N }}; j++) partial[item_k][i * {{ COLUMNS }} + item_n * {{ OWN_N }} + j] = sums[i][j];
  }
  BARRIER();
  if (item < {{ ROWS * COLUMNS }}) {
    float sum = 0;
    for (int k = 0; k < {{ DEEP }}; k++) sum += partial[k][item];
    const index_t row = a_first + item / {{ COLUMNS }};
    const index_t column = b_first + item % {{ COLUMNS }};
    {{ epilogue.finish_one("sum", "matrix", "row", "column") }}
  }
{% endcall %}
