{# A square of work-items shares a tile. Each keeps blocks of up to 4 x 4 sums, a square's width apart, so that its
   reads of local memory are single vectors. The next step's operands wait in registers while this one is multiplied.
   With USES_UNITS, each 32 work-items multiply float64 as one matrix unit. #}
{% include "gemm/backends/tiled.cl" %}
{% if USES_UNITS %}
{% include matrix_unit.doubles_header %}
{% endif %}
{% set block = [2 if USES_UNITS else 4, TILE_M // SIDE, TILE_N // SIDE] | min %}
{% set store_width = [block, OUT.width] | min %}
#define SIDE {{ SIDE }}
#define ITEMS (SIDE * SIDE)
#define ROWS (TILE_M / SIDE)
#define COLUMNS (TILE_N / SIDE)
#define BLOCK {{ block }}
#define STORE_WIDTH {{ store_width }}
#define POSITION(item, i) ((i) / BLOCK * (SIDE * BLOCK) + (item) * BLOCK + (i) % BLOCK)
#define SUMS_TYPE(n) VECTOR({{ T | c_type }}, n)
typedef SUMS_TYPE(BLOCK) block_t;

// A work-item loads one k of each step, for several rows.
#define ACROSS(x) (ITEMS / TILE_K * x##_WIDTH)
#define LOADS(x) MAX(1, x##_TILE / ACROSS(x))
#define OWN_ROW(x, i) \
  ((x##_ALONG_ROWS ? item % (ITEMS / TILE_K) * x##_WIDTH : item / (TILE_K / x##_WIDTH)) + (i) * ACROSS(x))
#define OWN_K(x) (x##_ALONG_ROWS ? item / (ITEMS / TILE_K) : item % (TILE_K / x##_WIDTH) * x##_WIDTH)
#define IS_LOADER(x) (ACROSS(x) <= x##_TILE || OWN_ROW(x, 0) < x##_TILE)

#define FETCH(x, step) { \
    place_t k; \
    LOCATE_COLUMN(x, k, (step) * TILE_K + OWN_K(x)); \
    UNROLL for (int i = 0; i < LOADS(x); i++) { \
      x##_next[i] = 0; \
      if (IS_LOADER(x) & EXISTS(x, x##_places[i], k)) { \
        x##_next[i] = READ(x##_WIDTH, x##_stored, x + OFFSET(x, x##_places[i], k)); \
      } \
    } \
  }

#define STAGE(x) \
  UNROLL for (int i = 0; i < LOADS(x) && IS_LOADER(x); i++) { \
    SUMS_TYPE(x##_WIDTH) value = JOIN(convert_, SUMS_TYPE(x##_WIDTH))(DECODE(x##_WIDTH, x)(x##_next[i])); \
    if (x##_ALONG_ROWS) { \
      *(__local SUMS_TYPE(x##_WIDTH)*)&x##_tile[buffer][OWN_K(x)][OWN_ROW(x, i)] = value; \
    } else { \
      UNROLL for (int j = 0; j < x##_WIDTH; j++) x##_tile[buffer][OWN_K(x) + j][OWN_ROW(x, i)] = LANE(T, value, j); \
    } \
  }

#define READ_BLOCKS(x, side, k, blocks) \
  UNROLL for (int i = 0; i < x##_TILE / SIDE / BLOCK; i++) { \
    blocks[i] = *(__local block_t*)&x##_tile[buffer][k][POSITION(side, i * BLOCK)]; \
  }

#define MULTIPLY(a_blocks, b_blocks) \
  UNROLL for (int i = 0; i < ROWS; i++) { \
    UNROLL for (int j = 0; j < COLUMNS; j++) { \
      sums[i][j] += LANE(T, a_blocks[i / BLOCK], i % BLOCK) * LANE(T, b_blocks[j / BLOCK], j % BLOCK); \
    } \
  }

{% call kernel() %}
  const int item = get_local_id(0) % ITEMS;  // which tells the compiler its range
  // 32 neighbouring work-items cover 4 x 8 blocks, for the fewest distinct reads, or 8 x 4 as a matrix unit's lanes do.
  const int across = {{ 4 if USES_UNITS else 8 }}, down = 32 / across;
  const int item_m = item / (down * SIDE) * down + item / across % down;
  const int item_n = item / 32 % (SIDE / across) * across + item % across;
  FIND_TILE(first_tile + (index_t)get_group_id(0));
  {% for x in (A, B) %}
  __local T {{ x }}_tile[2][TILE_K][{{ x }}_TILE + 4] __attribute__((aligned(32)));  // padded against bank conflicts
  LOCATE_MATRIX({{ x }}, matrix);
  place_t {{ x }}_places[LOADS({{ x }})];
  VECTOR({{ x }}_stored, {{ x.width }}) {{ x }}_next[LOADS({{ x }})];
  UNROLL for (int i = 0; i < LOADS({{ x }}); i++) {
    LOCATE_ROW({{ x }}, {{ x }}_places[i], {{ x }}_first + OWN_ROW({{ x }}, i));
  }
  {% endfor %}
  T sums[ROWS][COLUMNS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    UNROLL for (int j = 0; j < COLUMNS; j++) sums[i][j] = 0;
  }

  FETCH(a, first_step);
  FETCH(b, first_step);
  int buffer = 0;
  {% if READS_AHEAD %}
  // Each k is read while the one before is multiplied, even across the barrier.
  block_t a_blocks[2][ROWS / BLOCK], b_blocks[2][COLUMNS / BLOCK];
  STAGE(a);
  STAGE(b);
  BARRIER();
  READ_BLOCKS(a, item_m, 0, a_blocks[0]);
  READ_BLOCKS(b, item_n, 0, b_blocks[0]);
  for (index_t step = first_step; step < end_step; step++) {
    FETCH(a, step + 1);
    FETCH(b, step + 1);
    UNROLL for (int k = 0; k < TILE_K; k++) {
      if (k == TILE_K - 1) {
        buffer ^= 1;
        STAGE(a);
        STAGE(b);
        BARRIER();
      }
      READ_BLOCKS(a, item_m, (k + 1) % TILE_K, a_blocks[(k + 1) % 2]);
      READ_BLOCKS(b, item_n, (k + 1) % TILE_K, b_blocks[(k + 1) % 2]);
      MULTIPLY(a_blocks[k % 2], b_blocks[k % 2]);
    }
  }
  {% else %}
  for (index_t step = first_step; step < end_step; step++) {
    STAGE(a);
    STAGE(b);
    BARRIER();
    FETCH(a, step + 1);
    FETCH(b, step + 1);
    UNROLL for (int k = 0; k < TILE_K; k += {{ 4 if USES_UNITS else 1 }}) {
      block_t a_blocks[ROWS / BLOCK];
      {% if USES_UNITS %}
      READ_BLOCKS(a, item_m, k + item % 4, a_blocks);
      UNROLL for (int j = 0; j < COLUMNS; j += 2) {
        const T b_term = b_tile[buffer][k + item % 4][POSITION(item_n / 4 * 4, j) + item / 4 % 8];
        UNROLL for (int i = 0; i < ROWS; i += 2) {
          multiply_doubles(sums[i] + j, sums[i + 1] + j, a_blocks[i / 2], b_term);
        }
      }
      {% else %}
      block_t b_blocks[COLUMNS / BLOCK];
      READ_BLOCKS(a, item_m, k, a_blocks);
      READ_BLOCKS(b, item_n, k, b_blocks);
      MULTIPLY(a_blocks, b_blocks);
      {% endif %}
    }
    buffer ^= 1;
  }
  {% endif %}

  LOCATE_RESULT(RESULT_INDEX);
#define FINISH_ROW(i) UNROLL for (int j = 0; j < COLUMNS; j++) \
    sums[i][j] = FINISH(sums[i][j], a_first + POSITION(item_m, i), b_first + POSITION(item_n, j))
  {# With few registers, only one row of a whole addend can be in flight. #}
  {% set goes_by_rows = device.registers < 128 and EPILOGUE.addend and not EPILOGUE.addend.broadcast %}
  {% if not goes_by_rows %}
  UNROLL for (int i = 0; i < ROWS; i++) {
    FINISH_ROW(i);
  }
  {% endif %}
  {# Mesa unrolls no loop that holds another of unknown length, as an atomic sum does. #}
  {% for i in range(TILE_M // SIDE) %}
  {
    {% if goes_by_rows %}
    FINISH_ROW({{ i }});
    {% endif %}
    place_t out_row;
    LOCATE_ROW(out, out_row, a_first + POSITION(item_m, {{ i }}));
    SUMS_TYPE(STORE_WIDTH) value;
    {% for j in range(0, TILE_N // SIDE, store_width) %}
    UNROLL for (int lane = 0; lane < STORE_WIDTH; lane++) LANE(T, value, lane) = sums[{{ i }}][{{ j }} + lane];
    WRITE_OUT(STORE_WIDTH, out_row, b_first + POSITION(item_n, {{ j }}), value);
    {% endfor %}
  }
  {% endfor %}
{% endcall %}
