{# The back end for CPUs: one work-item has the whole block, with a outer row in each lane of a float8.

   A softmax then never looks across lanes. Both products broadcast a inner number against three vectors, four
   numbers at a time, which fills sixteen vector registers. #}
{% macro definitions() %}
typedef float8 real;
#define WIDTH 8
#define LANE_NUMBERS (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#define ROWS (BLOCK / WIDTH)
#define COLUMNS TILE
#define DIMS HEAD
#define RUN 8
#define OUTER(r) ((r) * WIDTH)
#define INNER(c) (c)
#define DIM(d) (d)
#undef EACH
#define EACH(i, n) _Pragma("nounroll") for (int i = 0; i < (n); i++)
#define EACH_LANE EACH(lane, WIDTH)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define IS_ROW_LEADER true
#define ROW_MAX(values)
#define ROW_SUM(values)
#define AWAIT_SCORES(scores, pending)
#define AWAIT_SUMS(sums)
#define STATISTIC(name, c) READ_STATISTIC(name, tile + (c))

#define PATCH_ROWS 3
#define PATCH_COLUMNS 4
#define EACH_IN_PATCH(i, j) UNROLL for (int j = 0; j < PATCH_COLUMNS; j++) UNROLL for (int i = 0; i < PATCH_ROWS; i++)

INLINE float8 read_run(const rows_t rows, const int row, const int dim) {
  if (row >= rows.count || dim >= rows.width) return 0;
  return DECODE(8, query)(READ(8, query_stored, rows.first + row * rows.stride + dim));
}

INLINE void transpose(float8 square[8]) {
  UNROLL for (int step = 0; step < 3; step++) {
    float8 dealt[8];
    UNROLL for (int i = 0; i < 4; i++) {
      dealt[i] = (float8)(square[2 * i].even, square[2 * i + 1].even);
      dealt[i + 4] = (float8)(square[2 * i].odd, square[2 * i + 1].odd);
    }
    UNROLL for (int i = 0; i < 8; i++) square[i] = dealt[i];
  }
}

INLINE void hold(real outer[ROWS][HEAD], const rows_t rows) {
  EACH(r, ROWS) EACH(run, HEAD / 8) {
    EACH_LANE outer[r][run * 8 + lane] = read_run(rows, r * 8 + lane, run * 8);
    transpose(outer[r] + run * 8);
  }
}

{% if bias %}
// One query's biases for eight keys.
INLINE float8 read_biases(__global const bias_stored* bias, const index_t offset, const index_t count) {
  if (count >= 8) return LOADN(8, bias, offset);
  float8 values = 0;
  EACH(i, count) LANE(float, values, i) = LOAD(bias, offset + i);
  return values;
}
#define BIASES(query_row, key_row) \
  read_biases(bias, ROW_OFFSET(bias, head, query_row) + (key_row), (query_row) < queries ? keys - (key_row) : 0)
{% if queries_are_outer %}
#define LOAD_BIASES(biases) \
  EACH(r, ROWS) EACH(run, TILE / 8) { \
    EACH_LANE biases[r][run * 8 + lane] = BIASES(block + OUTER(r) + lane, tile + run * 8); \
    transpose(biases[r] + run * 8); \
  }
{% else %}
#define LOAD_BIASES(biases) EACH(c, COLUMNS) EACH(r, ROWS) biases[r][c] = BIASES(tile + c, block + OUTER(r))
{% endif %}
{% endif %}

INLINE void fetch(float8* tile, const rows_t rows) {
  EACH(row, TILE) for (int run = 0; run < HEAD / 8; run++) tile[row * (HEAD / 8) + run] = read_run(rows, row, run * 8);
}

// out[ROWS][columns] (+)= left[ROWS][depth] x right, whose strides along the depth and the columns are given.
INLINE void product(real* out, const real* left, const float* right, const int columns, const int depth,
                    const int depth_stride, const int column_stride, const bool adds) {
  for (int r = 0; r < ROWS; r += PATCH_ROWS) {
    _Pragma("nounroll") for (int c = 0; c < columns; c += PATCH_COLUMNS) {
      real patch[PATCH_ROWS][PATCH_COLUMNS];
      EACH_IN_PATCH(i, j) patch[i][j] = 0;
      _Pragma("unroll 2") for (long k = 0; k < depth; k++) {
        const float* numbers = right + k * depth_stride + c * column_stride;
        EACH_IN_PATCH(i, j) patch[i][j] += left[(r + i) * depth + k] * numbers[j * column_stride];
      }
      if (adds) EACH_IN_PATCH(i, j) patch[i][j] += out[(r + i) * columns + c + j];
      EACH_IN_PATCH(i, j) out[(r + i) * columns + c + j] = patch[i][j];
    }
  }
}
#define MULTIPLY(scores, outer, inner) \
  product(scores[0], outer##_block[0], (const float*)inner##_tile, TILE, HEAD, 1, HEAD, false)
#define ACCUMULATE(sums, scores, inner) \
  product(sums[0], scores[0], (const float*)inner##_tile, HEAD, TILE, HEAD, 1, true)
{% endmacro %}

{% macro start() %}
  {% for name in outer %}
  real {{ name }}_block[ROWS][HEAD];
  hold({{ name }}_block, OUTER_ROWS({{ name }}));
  {% endfor %}
{% endmacro %}

{% macro advance() %}
    {% for name in inner %}
    float8 {{ name }}_tile[TILE * HEAD / 8];
    fetch({{ name }}_tile, INNER_ROWS({{ name }}, head, tile));
    {% endfor %}
{% endmacro %}
