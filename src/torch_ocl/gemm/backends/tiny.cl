{# Sums are made in blocks of ROWS x COLUMNS, straight from global memory and DEPTH terms at a time. A matrix's blocks
   are neighbours, so the cache serves all but the first read of an element. A block that would cross an edge moves back
   inside, and stores only what is its own. #}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
{% set lanes = 4 if COLUMNS == 3 else COLUMNS %}
#define ROWS {{ ROWS }}
#define COLUMNS {{ COLUMNS }}
#define DEPTH {{ DEPTH }}
// A size that one block spans is a constant.
#define M {{ ROWS if SPANS[0] else "out_rows" }}
#define N {{ COLUMNS if SPANS[1] else "out_columns" }}
#define K {{ DEPTH if SPANS[2] else "a_columns" }}
#define AT(x, row, column) (x##_start + (row) * x##_rows_strides[0] + (column) * x##_columns_strides[0])
typedef VECTOR({{ T | c_type }}, {{ lanes }}) row_t;

{# Declares x_i_j, term j of row i. #}
{% macro load(x, first, rows) %}
  {% if x.width == 1 %}
    {% for i in range(rows) %}
      {% for j in range(DEPTH) %}
      const T {{ x }}_{{ i }}_{{ j }} = LOAD({{ x }}, AT({{ x }}, {{ first }} + {{ i }}, k + {{ j }}));
      {% endfor %}
    {% endfor %}
  {% else %}
    {% for vector in range(DEPTH if x.along_rows else rows) %}
      const VECTOR({{ x }}_t, {{ x.width }}) {{ x }}_{{ vector }} = LOADN({{ x.width }}, {{ x }},
          AT({{ x }}, {{ first }} + {{ 0 if x.along_rows else vector }}, k + {{ vector if x.along_rows else 0 }}));
      {% for lane in range(x.width) %}
      {% set i, j = (lane, vector) if x.along_rows else (vector, lane) %}
      const T {{ x }}_{{ i }}_{{ j }} = {{ x }}_{{ vector }}.s{{ lane }};
      {% endfor %}
    {% endfor %}
  {% endif %}
{% endmacro %}

{% macro block() %}
    const index_t row = MIN(own_row, M - ROWS);
    const index_t column = MIN(own_column, N - COLUMNS);
    row_t sums[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) sums[i] = 0;
    for (index_t k = 0; k < K; k += DEPTH) {
{{ load(A, "row", ROWS) }}
{{ load(B, "column", COLUMNS) }}
      {% for j in range(DEPTH) %}
      const row_t terms_{{ j }} =
          (row_t)({% for i in range(lanes) %}{{ ", " if i }}b_{{ i % COLUMNS }}_{{ j }}{% endfor %});
      {% for i in range(ROWS) %}
      sums[{{ i }}] += a_{{ i }}_{{ j }} * terms_{{ j }};
      {% endfor %}
      {% endfor %}
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
      if (row + i < own_row) continue;
      row_t result = sums[i];
      {% for j in range(COLUMNS) %}
      {% set sum = "result.s%d" % j if lanes > 1 else "result" %}
      {% if OUT.width > 1 %}
      {{ sum }} = FINISH({{ sum }}, row + i, column + {{ j }});
      {% else %}
      if (column + {{ j }} >= own_column) {
        PUT(1, AT(out, row + i, column + {{ j }}), FINISH({{ sum }}, row + i, column + {{ j }}));
      }
      {% endif %}
      {% endfor %}
      {% if OUT.width > 1 %}
      PUT(COLUMNS, AT(out, row + i, column), result);
      {% endif %}
    }
{% endmacro %}

{% if device.is_gpu %}
{% call kernel_for_each("item") %}
  index_t matrix = item;
  const index_t own_column = COLUMNS * DIVMOD(matrix, across);
  const index_t own_row = ROWS * DIVMOD(matrix, down);
  LOCATE_MATRIX(a, matrix);
  LOCATE_MATRIX(b, matrix);
  LOCATE_RESULT(matrix);
{{ block() }}
{% endcall %}
{% else %}
{% call kernel() %}
  const index_t first = (index_t)get_group_id(0) * {{ RUN }};
  for (index_t matrix = first; matrix < MIN(first + {{ RUN }}, out_batch); matrix++) {
    LOCATE_MATRIX(a, matrix);
    LOCATE_MATRIX(b, matrix);
    LOCATE_RESULT(matrix);
    for (index_t own_row = 0; own_row < M; own_row += ROWS) {
      for (index_t own_column = 0; own_column < N; own_column += COLUMNS) {
{{ block() }}
      }
    }
  }
{% endcall %}
{% endif %}
