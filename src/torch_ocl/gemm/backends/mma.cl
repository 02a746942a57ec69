{# A grid of matrix units shares a tile. All of them load, a step or more ahead of the one that they multiply. #}
{% import "gemm/backends/store_sums.cl" as store_sums with context %}
{% set units = local_size[0] // matrix_unit.lanes %}
{% set units_down = 2 if units <= 8 else 4 %}
{% include "gemm/backends/tiled.cl" %}
{% include matrix_unit.header %}
#define LOADERS {{ local_size[0] }}
#define UNITS_ACROSS {{ units // units_down }}
#define ROWS (TILE_M / {{ units_down }})
#define COLUMNS (TILE_N / UNITS_ACROSS)
#define SUMS (16 * COLUMNS / LANES)
{% include "gemm/backends/stages.cl" %}
{{ store_sums.declare() }}

#define LOAD_BLOCK(x, words, plane, row, k) \
  load_##x(words, stage + x##_PLANE(plane) + LINE_AT(x, row, k), LINE_BYTES(x), IN_LINE(x, row, k) / 8, x##_ALONG_ROWS)

{% call kernel() %}
  DECLARE_UNIT(unit, memory, MAX(STAGES * STAGE_BYTES, {{ units }} * STAGING_BYTES));
  const local_t ring = local_address(memory);
  const int loader = get_local_id(0) % LOADERS;
  const int lane = loader % LANES;
  const int unit_row = loader / (LANES * UNITS_ACROSS) * ROWS;
  const int unit_column = loader / LANES % UNITS_ACROSS * COLUMNS;
  FIND_TILE(first_tile + (index_t)get_group_id(0));
  LOCATE_OWN_ROWS(a);
  LOCATE_OWN_ROWS(b);
  float sums[ROWS / 16][SUMS];
  EACH(i, ROWS / 16) EACH(j, SUMS) sums[i][j] = 0;

  uint filling = 0;
  {% if matrix_unit.copies_in_background %}
  for (index_t step = first_step - (STAGES - 1); step < end_step; step++) {
    AWAIT_COPIES({{ STAGES - 2 }});
    BARRIER();
    if (step + (STAGES - 1) < end_step) {
      LOAD_TILE(a, ring + filling * STAGE_BYTES, step + (STAGES - 1));
      LOAD_TILE(b, ring + filling * STAGE_BYTES, step + (STAGES - 1));
    }
    COMMIT_COPIES();
    filling = filling == STAGES - 1 ? 0 : filling + 1;
    if (step < first_step) continue;

    const local_t stage = ring + filling * STAGE_BYTES;  // the oldest
  {% else %}
  DECLARE_CHUNKS(a);
  DECLARE_CHUNKS(b);
  FETCH_TILE(a, first_step);
  FETCH_TILE(b, first_step);
  for (index_t step = first_step; step < end_step; step++, filling ^= 1) {
    const local_t stage = ring + filling * STAGE_BYTES;
    STORE_TILE(a, stage);
    STORE_TILE(b, stage);
    BARRIER();
    FETCH_TILE(a, step + 1);
    FETCH_TILE(b, step + 1);
  {% endif %}
    EACH(block, TILE_K / 16) {
      uint b_words[PLANES][COLUMNS / UNIT_N * B_WORDS];
      EACH(plane, PLANES) EACH(j, COLUMNS / 16) {
        LOAD_BLOCK(b, b_words[plane] + j * (16 / UNIT_N * B_WORDS), plane, unit_column + j * 16, block * 16);
      }
      {# Intel's older compilers leave this loop rolled, and the sums in memory, if it has several passes. #}
      {% set is_spelled_out = PLANES > 1 and not matrix_unit.copies_in_background %}
      {% for i in range(TILE_M // units_down // 16 if is_spelled_out else 1) %}
      {{ "{ const int i = %d;" % i if is_spelled_out else "EACH(i, ROWS / 16) {" }}
        uint a_words[PLANES][A_WORDS];
        EACH(plane, PLANES) LOAD_BLOCK(a, a_words[plane], plane, unit_row + i * 16, block * 16);
        float partial[SUMS] = {0};  // the units truncate as they accumulate
        float* const c = PLANES > 1 ? partial : sums[i];
        {% for a_plane, b_plane in PASSES %}
        EACH(j, COLUMNS / UNIT_N) {
          unit_multiply(unit, c + j * C_COUNT, a_words[{{ a_plane }}], b_words[{{ b_plane }}] + j * B_WORDS);
        }
        {% endfor %}
        if (PLANES > 1) EACH(j, SUMS) sums[i][j] += partial[j];
      }
      {% endfor %}
    }
  }

  BARRIER();
  const local_t staging = ring + loader / LANES * STAGING_BYTES;
  const index_t first_column = b_first + unit_column;
  LOCATE_RESULT(RESULT_INDEX);
  {% for block in range(TILE_M // units_down // 16) %}
  {
    const float* const block_sums = sums[{{ block }}];
    const index_t first_row = a_first + unit_row + {{ 16 * block }};
    {{ store_sums.store() }}
  }
  {% endfor %}
{% endcall %}
