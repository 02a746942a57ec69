{# A stage's product and its elementwise work, for some sequences and some panels of units. A work-item that has all
   panels needs no other, and so can take many steps. Sequences are dealt out in turn, since packed ones are sorted by
   length. A stretch of a panel stays in the first-level cache while every row passes it. #}
{% from "ops/layers/recurrent/cell.cl" import cell, definitions with context %}
{{ definitions() }}
{% include "kernels/prefetch.cl" %}
#define PANEL {{ PANEL }}
#define WIDTH {{ WIDTH }}
#define VECTORS (PARTS * PANEL / WIDTH)
#define STRETCH (1024 / WIDTH)
typedef VECTOR({{ T | c_type }}, WIDTH) vector_t;

{# Each step meets new tokens, whose rows no cache holds. They arrive during the product. #}
{% macro prefetch(row) %}
  {% set parts = {"saved": SAVED, "inputs": GATES, "grad_sums": GATES, "grad_inputs": GATES} if HAS_GATES else {} %}
  {% set parts = dict(parts, out=1, grad_out=1, previous=1) if HAS_STATE else parts %}
            const long token = POSITION({{ row }}) * directions + direction;
            for (index_t unit = (panel + 1) * PANEL - 1; unit >= panel * PANEL; unit -= 16) {
  {% for x in program.parameters if x and x.name in parts %}
              UNROLL for (int j = 0; j < {{ parts[x.name] }}; j++) PREFETCH({{ x }} + AT(j, {{ parts[x.name] }}));
  {% endfor %}
            }
{% endmacro %}

{% macro multiply(rows) %}
        for (; i + {{ rows }} <= running; i += {{ rows }}) {
          for (int r = i; k_end == depth && r < i + {{ rows }} && step < LENGTH(block + r * blocks); r++) {
{{ prefetch("block + r * blocks") }}
          }
          vector_t block_sums[{{ rows }}][VECTORS] = {0};
          __global const source_stored* const factors = source + OPERAND_ROW(step, block + i * blocks) * depth;
          _Pragma("unroll 2") for (long k = k_first; k < k_end; k++) {
            UNROLL for (int j = 0; j < VECTORS; j++) {
              const vector_t weights = LOADN(WIDTH, weight, panel_start + (k * VECTORS + j) * WIDTH);
              UNROLL for (int r = 0; r < {{ rows }}; r++) {
                block_sums[r][j] += DECODE(1, source)(factors[r * row_stride + k]) * weights;
              }
            }
          }
          UNROLL for (int r = 0; r < {{ rows }}; r++) {
            UNROLL for (int j = 0; j < VECTORS; j++) {
              totals[i + r][j] = k_first ? totals[i + r][j] + block_sums[r][j] : block_sums[r][j];
            }
          }
        }
{% endmacro %}

{% call kernel() %}
  vector_t totals[{{ MOST_ROWS }}][VECTORS];
  const index_t group = get_group_id(0);
  const index_t tile = group % tiles;
  const index_t block = group / tiles % blocks;
  const index_t direction = group / tiles / blocks;
  const long row_stride = (long)blocks * depth;
  int running = (batch - block + blocks - 1) / blocks;

  const index_t end = first_step + steps_done + step_count;
  for (index_t step = first_step + steps_done; step < end; step++) {
    while (running && !IS_RUNNING(block + (running - 1) * blocks)) running--;
    if (!running) break;
    for (index_t panel = tile * panels / tiles; panel < (tile + 1) * panels / tiles; panel++) {
      const long panel_start = (long)(direction * panels + panel) * depth * PARTS * PANEL;
      for (long k_first = 0; k_first < depth; k_first += STRETCH) {
        const long k_end = MIN(k_first + STRETCH, depth);
        int i = 0;
        {% for rows in ROW_COUNTS %}
{{ multiply(rows) }}
        {% endfor %}
      }
      for (int i = 0; i < running; i++) {
        const index_t row = block + i * blocks;
        for (index_t unit = panel * PANEL; unit < MIN(units, (panel + 1) * PANEL); unit += LANES) {
          const int count = MIN(LANES, units - unit);
          V sums[PARTS];
          UNROLL for (int j = 0; j < PARTS; j++) sums[j] = ((V*)totals[i])[((j - panel) * PANEL + unit) / LANES];
          {{ cell() }}
        }
      }
    }
  }
{% endcall %}
