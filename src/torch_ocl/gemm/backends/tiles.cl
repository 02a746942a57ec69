{# 16 x 16 work-items share a tile. Each keeps blocks of up to 4 x 4 sums, 64 rows and columns apart, so that its
   reads of local memory are single vectors. The next step's operands wait in registers while this one is multiplied. #}
{% from "gemm/loaders/matrix.cl" import declare_place, locate, locate_batch, exists, offset %}
{% from "gemm/backends/tiled.cl" import find_tile with context %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set operands = ((A, TILE_M), (B, TILE_N)) %}
{% set BLOCK = [4, TILE_M // 16, TILE_N // 16] | min %}
{% set ROWS, COLUMNS = TILE_M // 16, TILE_N // 16 %}
{% set STORE_WIDTH = [BLOCK, OUT.width] | min %}
{{ declare_place() }}
typedef {{ T | c_type }} T;
typedef VECTOR({{ T | c_type }}, {{ BLOCK }}) block_t;
#define POSITION(item, i) ((i) / {{ BLOCK }} * {{ 16 * BLOCK }} + (item) * {{ BLOCK }} + (i) % {{ BLOCK }})

{# A work-item loads one k of each step, for several rows. #}
{% for M, tile in operands %}
{% set across = 256 // TILE_K * M.width %}
#define {{ M.name }}_ACROSS {{ across }}
#define {{ M.name }}_LOADS {{ [1, tile // across] | max }}
{% if M.along_rows %}
#define {{ M.name }}_ROW(i) (item % {{ 256 // TILE_K }} * {{ M.width }} + (i) * {{ across }})
#define {{ M.name }}_K (item / {{ 256 // TILE_K }})
{% else %}
#define {{ M.name }}_ROW(i) (item / {{ TILE_K // M.width }} + (i) * {{ across }})
#define {{ M.name }}_K (item % {{ TILE_K // M.width }} * {{ M.width }})
{% endif %}
#define {{ M.name }}_IS_LOADER ({{ M.name }}_ACROSS <= {{ tile }} || {{ M.name }}_ROW(0) < {{ tile }})
{% endfor %}

{% macro fetch(step) %}
  {% for M, tile in operands %}
  {
    place_t k;
    {{ locate("k", M, "columns", "(%s) * %d + %s_K" % (step, TILE_K, M.name)) }}
    UNROLL for (int i = 0; i < {{ M.name }}_LOADS; i++) {
      {{ M.name }}_next[i] = 0;
      if ({{ M.name }}_IS_LOADER & {{ exists(M, M.name ~ "_places[i]", "k") }}) {
        {{ M.name }}_next[i] = READ({{ M.width }}, {{ M.name }}_stored, {{ M.name }} + {{ offset(M, M.name ~ "_places[i]", "k") }});
      }
    }
  }
  {% endfor %}
{% endmacro %}

{% macro stage(buffer) %}
  {% for M, tile in operands %}
  UNROLL for (int i = 0; i < {{ M.name }}_LOADS && {{ M.name }}_IS_LOADER; i++) {
    VECTOR({{ T | c_type }}, {{ M.width }}) value = CONVERT({{ T | c_type }}, {{ M.width }})(DECODE({{ M.width }}, {{ M.name }})({{ M.name }}_next[i]));
    {% if M.along_rows %}
    *(__local VECTOR({{ T | c_type }}, {{ M.width }})*)&{{ M.name }}_tile[{{ buffer }}][{{ M.name }}_K][{{ M.name }}_ROW(i)] = value;
    {% else %}
    UNROLL for (int j = 0; j < {{ M.width }}; j++) {{ M.name }}_tile[{{ buffer }}][{{ M.name }}_K + j][{{ M.name }}_ROW(i)] = LANE(T, value, j);
    {% endif %}
  }
  {% endfor %}
{% endmacro %}

{% call kernel() %}
  {% for M, tile in operands %}
  __local T {{ M.name }}_tile[2][{{ TILE_K }}][{{ tile }} + 4] __attribute__((aligned(32)));  // padded against bank conflicts
  {% endfor %}
  const int item = get_local_id(0);
  // 32 neighbouring work-items cover 4 x 8 blocks, for the fewest distinct reads.
  const int item_m = item / 64 * 4 + item / 8 % 4;
  const int item_n = item / 32 % 2 * 8 + item % 8;
  {{ find_tile("first_tile + (index_t)get_group_id(0)") }}
  {% for M, tile in operands %}
  {{ locate_batch(M, "matrix") }}
  place_t {{ M.name }}_places[{{ M.name }}_LOADS];
  VECTOR({{ M.name }}_stored, {{ M.width }}) {{ M.name }}_next[{{ M.name }}_LOADS];
  UNROLL for (int i = 0; i < {{ M.name }}_LOADS; i++) {{ locate(M.name ~ "_places[i]", M, "rows", "%s_first + %s_ROW(i)" % (M.name, M.name)) }}
  {% endfor %}
  T sums[{{ ROWS }}][{{ COLUMNS }}];
  UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
    UNROLL for (int j = 0; j < {{ COLUMNS }}; j++) sums[i][j] = 0;
  }

  {{ fetch("first_step") }}
  int buffer = 0;
  for (index_t step = first_step; step < end_step; step++) {
    {{ stage("buffer") }}
    BARRIER();
    {{ fetch("step + 1") }}
    UNROLL for (int k = 0; k < {{ TILE_K }}; k++) {
      block_t a_blocks[{{ ROWS // BLOCK }}], b_blocks[{{ COLUMNS // BLOCK }}];
      UNROLL for (int i = 0; i < {{ ROWS // BLOCK }}; i++) a_blocks[i] = *(__local block_t*)&a_tile[buffer][k][POSITION(item_m, i * {{ BLOCK }})];
      UNROLL for (int j = 0; j < {{ COLUMNS // BLOCK }}; j++) b_blocks[j] = *(__local block_t*)&b_tile[buffer][k][POSITION(item_n, j * {{ BLOCK }})];
      UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
        UNROLL for (int j = 0; j < {{ COLUMNS }}; j++) sums[i][j] += LANE(T, a_blocks, i) * LANE(T, b_blocks, j);
      }
    }
    buffer ^= 1;
  }

  {{ epilogue.prepare("matrix" if is_atomic else "slice") }}
  UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
    const index_t row = a_first + POSITION(item_m, i);
    UNROLL for (int j = 0; j < {{ COLUMNS }}; j++) {
      {{ epilogue.scale("sums[i][j]", "row", "b_first + POSITION(item_n, j)") }}
    }
  }
  UNROLL for (int i = 0; i < {{ ROWS }}; i++) {
    place_t out_row;
    {{ locate("out_row", OUT, "rows", "a_first + POSITION(item_m, i)") }}
    UNROLL for (int j = 0; j < {{ COLUMNS }}; j += {{ STORE_WIDTH }}) {
      VECTOR({{ T | c_type }}, {{ STORE_WIDTH }}) value;
      UNROLL for (int lane = 0; lane < {{ STORE_WIDTH }}; lane++) LANE(T, value, lane) = sums[i][j + lane];
      {% if is_atomic %}
      {{ epilogue.add_atomically("value", "out_row", "b_first + POSITION(item_n, j)") }}
      {% else %}
      {{ epilogue.store("value", "out_row", "b_first + POSITION(item_n, j)", STORE_WIDTH) }}
      {% endif %}
    }
  }
{% endcall %}
