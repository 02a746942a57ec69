{# Two warp groups multiply. They share a tile by rows, or by columns if it has only 64 rows; or they take whole tiles
   in turn, so that one stores while the other multiplies. A third group keeps a ring of stages filled, running ahead
   into the next tile; where they gather, a third and a fourth take steps in turn. Each stage has a `full` and an
   `empty` barrier. #}
{% import "gemm/backends/store_sums.cl" as store_sums with context %}
{% set columns = TILE_N if TILE_M == 128 else TILE_N // 2 %}
{% set blocks = 2 if TAKES_TURNS else 1 %}
{% set promotes = PLANES > 1 %}
{% set loading_groups = local_size[0] // 128 - 2 %}
{# Loaders leave some registers for the promoted sums. #}
{% set trades_registers = promotes and loading_groups > 1 and columns > 64 %}
{% set wgmma_forms = [{"name": "multiply", "columns": columns, "in_place": true,
                       "a": "transposed" if A.along_rows else "plain",
                       "b": "transposed" if B.along_rows else "plain"}] %}
{% include "gemm/backends/tiled.cl" %}
{% include matrix_unit.header %}
#define LOADERS 128
#define LOADING_GROUPS {{ loading_groups }}
#define BLOCKS {{ blocks }}  // of 64 rows, for each group
#define COLUMNS {{ columns }}
#define SUMS (COLUMNS / 2)
{% include "gemm/backends/stages.cl" %}
{{ store_sums.declare() }}
{% if GATHERS %}
{% import "gemm/loaders/gathering.cl" as gathering with context %}
{{ gathering.declare() }}
{% endif %}

#define PIN_SUMS(c) EACH(i, SUMS) PIN((c)[i])
#define DESCRIPTOR(x, address) \
  ((ulong)DESCRIPTOR_HIGH(LINE_BYTES(x)) << 32 | DESCRIPTOR_LOW(unit, address, x##_ALONG_ROWS ? 128 * TILE_K : 16))
#define ADVANCE(x, plane, k) ((x##_PLANE(plane) + (k) * (x##_ALONG_ROWS ? 128 : 2)) >> 4)
#define SKIP_STAGES(count) if ((stage += (count)) >= STAGES) { stage -= STAGES; phase ^= 1; }

{% call kernel() %}
  DECLARE_WGMMA_UNIT(unit, memory, {{ LOCAL_BYTES }});
  __local ulong barriers[2 * STAGES + 2];
  {% if trades_registers %}
  LIMIT_REGISTERS(128);
  {% endif %}
  {% if EPILOGUE.library and EPILOGUE.library.may_approximate %}
  DIVIDE_APPROXIMATELY();  // an exact division branches, so a warp would finish its elements one by one
  {% endif %}
  const local_t ring = local_address(memory);
  const local_t full = local_address(barriers), empty = full + 8 * STAGES, turns = empty + 8 * STAGES;
  const uint item = get_local_id(0);
  const uint group = same_in_warp(item / 128);
  if (item < STAGES) {
    init_barrier(full + 8 * item, LOADERS);
    init_barrier(empty + 8 * item, {{ 4 if TAKES_TURNS else 8 }});
  }
  if (item < 2) init_barrier(turns + 8 * item, 4);
  BARRIER();
  uint stage = 0, phase = 0;

  if (group >= 2) {
    {% if trades_registers %}
    GIVE_UP_REGISTERS(104);
    {% endif %}
    const int loader = item % LOADERS;
    {% if GATHERS %}
    {{ gathering.prepare() }}
    bool has_step = false;
    index_t others = stage = group - 2;  // the other groups' steps before this one's next
    // One lap more than there are tiles, to stage the last step.
    for (index_t tile = first_tile + get_group_id(0);; tile += get_num_groups(0)) {
      FIND_TILE(min(tile, end_tile - 1));
      {{ gathering.locate_rows() }}
      const bool is_over = tile >= end_tile;
      index_t step = first_step + others;
      for (; is_over || step < end_step; step += LOADING_GROUPS) {
        if (has_step) {
          wait_for(empty + 8 * stage, phase ^ 1);
          a_stage(ring + stage * STAGE_BYTES + BYTE_AT(a, a_row, a_k), a_loaded);
        }
        {{ gathering.fetch(A, A_SHARE) }}
        if (has_step) {
          b_stage(ring + stage * STAGE_BYTES + BYTE_AT(b, b_row, b_k), b_loaded);
          arrive(full + 8 * stage);
          SKIP_STAGES(LOADING_GROUPS);
        }
        if (is_over) return;
        {{ gathering.fetch(B, B_SHARE) }}
        has_step = true;
      }
      others = step - max(first_step, end_step);
    }
    {% else %}
    for (index_t tile = first_tile + get_group_id(0); tile < end_tile; tile += get_num_groups(0)) {
      FIND_TILE(tile);
      LOCATE_OWN_ROWS(a);
      LOCATE_OWN_ROWS(b);
      for (index_t step = first_step; step < end_step; step++) {
        wait_for(empty + 8 * stage, phase ^ 1);
        LOAD_TILE(a, ring + stage * STAGE_BYTES, step);
        LOAD_TILE(b, ring + stage * STAGE_BYTES, step);
        arrive_after_copies(full + 8 * stage);
        SKIP_STAGES(1);
      }
    }
    AWAIT_ALL_COPIES();
    {% endif %}
    return;
  }

  {% if trades_registers %}
  TAKE_REGISTERS(152);
  {% endif %}
  const int lane = item % 32;
  const local_t staging = ring + STAGES * STAGE_BYTES + item / 32 * STAGING_BYTES;
  const int group_row = TILE_M > 64 * BLOCKS ? group * 64 : 0;
  const int group_column = TILE_N > COLUMNS ? group * COLUMNS : 0;
  uint taken = 0;  // tiles so far
  for (index_t tile = first_tile + get_group_id(0); tile < end_tile; tile += get_num_groups(0), taken++) {
    FIND_TILE(tile);
    {% if TAKES_TURNS %}
    if (taken % 2 != group) {
      stage += max(end_step - first_step, (index_t)0);
      phase ^= stage / STAGES % 2;
      stage %= STAGES;
      continue;
    }
    // A barrier's phase is one bit, so a group may not look at a stage while the other is a lap behind.
    if (taken) wait_for(turns + 8 * group, (taken - 1) / 2 % 2);
    {% endif %}
    float sums[BLOCKS][SUMS];
    EACH(block, BLOCKS) EACH(i, SUMS) sums[block][i] = 0;
    {% if promotes %}
    float partial[BLOCKS][SUMS] = {0};
    {% endif %}
    float (*const accumulators)[SUMS] = {{ "partial" if promotes else "sums" }};
    local_t in_use = 0;  // the barrier of the stage that the units still read
    for (index_t step = first_step; step < end_step; step++) {
      const local_t address = ring + stage * STAGE_BYTES;
      const ulong a_tile = DESCRIPTOR(a, address + group_row * (2 * TILE_K));
      const ulong b_tile = DESCRIPTOR(b, address + group_column * (2 * TILE_K));
      wait_for(full + 8 * stage, phase);
      PUBLISH_COPIES();
      EACH(block, BLOCKS) PIN_SUMS(accumulators[block]);
      BEGIN_PRODUCTS();
      {% for a_plane, b_plane in PASSES %}
      EACH(k, TILE_K / 16) EACH(block, BLOCKS) {
        multiply(unit, accumulators[block], a_tile + ADVANCE(a, {{ a_plane }}, 16 * k) + block * (8 * TILE_K),
                 b_tile + ADVANCE(b, {{ b_plane }}, 16 * k), {{ "k > 0" if promotes and loop.first else "true" }});
      }
      {% endfor %}
      COMMIT_PRODUCTS();
      {% if promotes %}
      // The units truncate as they accumulate, so each step's sums move on to ordinary additions.
      AWAIT_PRODUCTS(0);
      PIN_SUMS(partial[0]);
      if (lane == 0) arrive(empty + 8 * stage);
      EACH(i, SUMS) sums[0][i] += partial[0][i];
      {% else %}
      AWAIT_PRODUCTS(1);
      if (lane == 0 && step > first_step) arrive(in_use);
      in_use = empty + 8 * stage;
      {% endif %}
      SKIP_STAGES(1);
    }
    {% if TAKES_TURNS %}
    if (lane == 0) arrive(turns + 8 * (group ^ 1));
    {% endif %}
    {% if not promotes %}
    AWAIT_PRODUCTS(0);
    EACH(block, BLOCKS) PIN_SUMS(sums[block]);
    if (lane == 0 && end_step > first_step) arrive(in_use);
    {% endif %}
    LOCATE_RESULT(RESULT_INDEX);
    const index_t first_column = b_first + group_column;
    {% for block in range(blocks) %}
    {
      const float* const block_sums = sums[{{ block }}];
      const index_t first_row = a_first + group_row + (int)(item / 32 % 4 * 16) + {{ 64 * block }};
      {{ store_sums.store() }}
    }
    {% endfor %}
  }
{% endcall %}
