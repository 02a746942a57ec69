{# Every warp multiplies the whole tile, over its own stretches of k, and the work-group adds the results at the end.
   Operands go from memory to the matrix units' registers. The order of k does not matter so long as both agree, so a
   lane takes eight neighbours from each of its rows. #}
{% from "gemm/loaders/matrix.cl" import declare_place, locate, locate_batch, exists, offset %}
{% from "gemm/backends/tiled.cl" import find_tile with context %}
{% from "gemm/backends/nvidia_instructions.cl" import declare_load, declare_multiply %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set operands = ((A, TILE_M, A_RUN), (B, TILE_N, B_RUN)) %}
{% set WARPS = local_size[0] // 32 %}
{% set PARTS = TILE_K // WARPS // 32 %}
{{ declare_place() }}
{{ declare_multiply(ELEMENT) }}
{% for M, _, _ in operands %}
{{ declare_load(M.name, 2 * M.width) }}
#define {{ M.name }}_PAIR(part, row, i) {{ ("%s_held[part][row][i]" if M.width > 1 else "(%s_held[part][row][2 * (i)] + (%s_held[part][row][2 * (i) + 1] << 16))").replace("%s", M.name) }}
{% endfor %}

{% call kernel() %}
  __local float shares[{{ WARPS }}][16][{{ TILE_N }}];
  const int item = get_local_id(0), warp = item / 32, lane = item % 32;
  {{ find_tile("first_tile + (index_t)get_group_id(0)") }}
  {% for M, tile, _ in operands %}
  {{ locate_batch(M, "matrix") }}
  place_t {{ M.name }}_places[{{ tile // 8 }}];
  UNROLL for (int i = 0; i < {{ tile // 8 }}; i++) {  // a row past the end repeats the last, and is never stored
    {{ locate(M.name ~ "_places[i]", M, "rows", "min(%s_first + lane / 4 + 8 * i, %s_rows - 1)" % (M.name, M.name)) }}
    {{ M.name }}_places[i].exists = true;
  }
  {% endfor %}
  float sums[{{ TILE_M // 16 }}][{{ TILE_N // 8 }}][4] = {0};

  for (index_t step = first_step; step < end_step; step++) {
    {% for M, tile, run in operands %}
    {% set last = M.columns | length - 1 %}
    uint {{ M.name }}_held[{{ PARTS }}][{{ tile // 8 }}][{{ 4 if M.width > 1 else 8 }}];
    UNROLL for (int part = 0; part < {{ PARTS }}; part++) {
      UNROLL for (int first = 0; first < 8; first += {{ run }}) {
        place_t k;
        {{ locate("k", M, "columns", "step * %d + (warp * %d + part) * 32 + lane %% 4 * 8 + first" % (TILE_K, PARTS)) }}
        UNROLL for (int j = first; j < first + {{ run }}; j += {{ M.width }}) {
          UNROLL for (int i = 0; i < {{ tile // 8 }}; i++) {
            {{ M.name }}_load(&{{ M.name }}_held[part][i][{{ "j / 2" if M.width > 1 else "j" }}], {{ M.name }} + {{ offset(M, M.name ~ "_places[i]", "k") }}, {{ exists(M, M.name ~ "_places[i]", "k") }});
          }
          k.offset += {{ M.name }}_columns_strides[{{ last }}];
          {% if M.columns[last] is not none %}
          k.at[{{ M.columns[last] }}] += {{ M.name }}_columns_steps[{{ last }}];
          {% endif %}
        }
      }
    }
    {% endfor %}
    UNROLL for (int part = 0; part < {{ PARTS }}; part++) {
      UNROLL for (int k = 0; k < 4; k += 2) {
        UNROLL for (int i = 0; i < {{ TILE_M // 16 }}; i++) {
          const uint4 block = (uint4)(a_PAIR(part, 2 * i, k), a_PAIR(part, 2 * i + 1, k), a_PAIR(part, 2 * i, k + 1), a_PAIR(part, 2 * i + 1, k + 1));
          UNROLL for (int j = 0; j < {{ TILE_N // 8 }}; j++) multiply(sums[i][j], block, (uint2)(b_PAIR(part, j, k), b_PAIR(part, j, k + 1)));
        }
      }
    }
  }

  UNROLL for (int i = 0; i < {{ TILE_M // 16 }}; i++) {
    BARRIER();
    UNROLL for (int j = 0; j < {{ TILE_N // 8 }}; j++) {
      UNROLL for (int each = 0; each < 4; each++) shares[warp][each / 2 * 8 + lane / 4][j * 8 + lane % 4 * 2 + each % 2] = sums[i][j][each];
    }
    BARRIER();
    if (item < 16 * {{ TILE_N }}) {
      float sum = 0;
      UNROLL for (int each = 0; each < {{ WARPS }}; each++) sum += shares[each][item / {{ TILE_N }}][item % {{ TILE_N }}];
      const index_t row = a_first + 16 * i + item / {{ TILE_N }}, column = b_first + item % {{ TILE_N }};
      {{ epilogue.finish_one("sum", "slice", "row", "column") }}
    }
  }
{% endcall %}
