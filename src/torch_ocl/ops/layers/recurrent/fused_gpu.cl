{# A stage's product and its elementwise work, for ROWS sequences and `lanes` units. The work-items of a unit share
   its k, and add up in local memory. A group that has all units needs no other, and so can take many steps. #}
{% from "ops/layers/recurrent/cell.cl" import cell, definitions with context %}
{{ definitions() }}
#define ROWS {{ ROWS }}
#define PANEL {{ PANEL }}
#define ITEMS {{ local_size[0] }}

{% call kernel() %}
  __local T shared[ROWS * PARTS][ITEMS];
  const int item = get_local_id(0);
  const int lane = item % (int)lanes;
  const int slice = item / (int)lanes;
  const int slices = ITEMS / (int)lanes;
  const index_t group = get_group_id(0);
  const index_t unit = group % tiles * lanes + lane;
  const index_t first_row = group / tiles % blocks * ROWS;
  const index_t direction = group / tiles / blocks;
  const index_t column = MIN(unit, units - 1);
  const index_t panel_start = (direction * panels + column / PANEL) * depth * PARTS * PANEL + column % PANEL;

  const index_t end = MIN(first_step + steps_done + step_count, steps + {{ IS_BACKWARD | int }});
  for (index_t step = first_step + steps_done; step < end; step++) {
    T own_sums[ROWS * PARTS];
    UNROLL for (int i = 0; i < ROWS * PARTS; i++) own_sums[i] = 0;
    _Pragma("unroll {{ UNROLLING }}") for (index_t k = slice; k < depth; k += slices) {
      T weights[PARTS];
      UNROLL for (int j = 0; j < PARTS; j++) weights[j] = LOAD(weight, panel_start + (k * PARTS + j) * PANEL);
      UNROLL for (int i = 0; i < ROWS; i++) {
        const T factor = LOAD(source, OPERAND_ROW(step, MIN(first_row + i, batch - 1)) * depth + k);
        UNROLL for (int j = 0; j < PARTS; j++) own_sums[i * PARTS + j] += factor * weights[j];
      }
    }
    UNROLL for (int i = 0; i < ROWS * PARTS; i++) shared[i][item] = own_sums[i];
    BARRIER();
    for (int i = slice; i < ROWS; i += slices) {
      const index_t row = first_row + i;
      if (row < batch && unit < units) {
        V sums[PARTS];
        UNROLL for (int j = 0; j < PARTS; j++) sums[j] = 0;
        for (int other = lane; other < ITEMS; other += lanes) {
          UNROLL for (int j = 0; j < PARTS; j++) sums[j] += shared[i * PARTS + j][other];
        }
        {{ cell() }}
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  }
{% endcall %}
