{# The engine for NVIDIA's matrix units. mma.cl or wgmma.cl does the products; all else is the same for both.

   Operands are PLANES planes of 16-bit numbers, whose sum is the value. A warp holds 16 rows. Of each 16 x 8 patch
   of scores or sums, an item has two neighbours in row lane / 4, and two more eight rows down.

   Local memory has the held blocks, then STAGES sets of streamed tiles, then as many sets of notes. A block or tile
   is [plane][slab of 64 dims][row][8 chunks of 16 bytes], with chunk i of a row at i ^ (row % 8). #}
{% macro definitions() %}
typedef float real;
#define WIDTH 1
#define LANE_NUMBERS 0
#define PLANES {{ tiling.planes }}
#define STAGES {{ tiling.stages }}
#define ITEM ((int)get_local_id(0))
#define ROWS 2
#define COLUMNS (TILE / 4)
#define DIMS (HEAD / 4)
#define RUN 2
#define HELD(r) (ITEM / 32 * 16 + ITEM % 32 / 4 + (r) * 8)
#define STREAMED(c) (ITEM % 4 * 2 + ((c) / 2 * 8 + (c) % 2))
#define DIM(d) STREAMED(d)
#define EACH(i, n) {{ "UNROLL" if device.ptx else '_Pragma("nounroll")' }} for (int i = 0; i < (n); i++)
#define LARGER fmax
#define IS_ROW_LEADER (ITEM % 4 == 0)

#define SLABS (HEAD / 64)
#define ROW_BYTES 128
#define BYTES(height) (PLANES * SLABS * (height) * ROW_BYTES)
#define SLAB(height, plane, slab) (((plane) * SLABS + (slab)) * (height) * ROW_BYTES)
#define CHUNK(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) & 7)) << 4))

// The products of planes that matter, smallest first: the units truncate as they accumulate.
{% set pairs = {1: [(0, 0)], 2: [(1, 0), (0, 1), (0, 0)], 3: [(2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)]}[tiling.planes] %}
#define PASSES {{ pairs | length }}
{% for name, side in (("LEFT", 0 if holds_queries else 1), ("RIGHT", 1 if holds_queries else 0)) %}
#define {{ name }}_PLANE(pass) ({% for pair in pairs[:-1] %}(pass) == {{ loop.index0 }} ? {{ pair[side] }} : {% endfor %}0)
{% endfor %}

// For the same reason, split operands sum each tile afresh, a slab at a time, and ordinary adds take it from there.
#define SPAN {{ 64 if tiling.planes > 1 else tiling.head }}

typedef __local uchar* shared_t;
typedef uint fragments_t[PLANES][TILE / 16][4];
{% include "ops/attention/engines/%s.cl" % ("ptx" if device.ptx else "ptx_emulated") %}
{% include "ops/attention/engines/%s.cl" % tiling.instruction %}

INLINE void fetch(const shared_t target, const int height, const rows_t rows) {
  const int chunk = ITEM % 8, first_row = ITEM / 8, step = ITEMS / 8;
  EACH(i, (height + step - 1) / step) {
    const int row = first_row + i * step;
    if (height % step && row >= height) break;
    EACH(slab, SLABS) {
      const int dim = slab * 64 + chunk * 8;
      const bool exists = row < rows.count && (rows.width == HEAD || dim < rows.width);
      __global const query_stored* source = rows.first + (exists ? row * rows.stride + dim : 0);
      EACH(plane, PLANES) {
        const shared_t slot = target + CHUNK(first_row, chunk) + (SLAB(height, plane, slab) + i * step * ROW_BYTES);
        copy_16_bytes(slot, source + plane * rows.plane_stride, exists);
      }
    }
  }
}

INLINE void fetch_notes(const shared_t target, __global const uint* notes, const index_t count) {
  EACH(i, (TILE + ITEMS - 1) / ITEMS) {
    const int row = ITEM + i * ITEMS;
    if (row < TILE) copy_4_bytes(target + 4 * row, notes + (row < count ? row : 0), row < count);
  }
}

// Scores already lie as the units want their left operand.
INLINE void split(fragments_t fragments, float scores[ROWS][COLUMNS]) {
  EACH(k, TILE / 16) EACH(i, 4) {
    float2 rest = (float2)(scores[i % 2][k * 4 + i / 2 * 2], scores[i % 2][k * 4 + i / 2 * 2 + 1]);
    EACH(plane, PLANES) {
      const uint pair = round_pair(rest);
      fragments[plane][k][i] = pair;
      rest -= (float2)(as_float(pair << 16), as_float(pair & 0xffff0000u));
    }
  }
}

INLINE void accumulate(const shared_t memory, float sums[ROWS][DIMS], float scores[ROWS][COLUMNS], const shared_t tile) {
  fragments_t fragments;
  split(fragments, scores);
  {% if tiling.planes == 1 %}
  weigh(memory, sums, fragments, tile, true);
  {% else %}
  EACH(slab, SLABS) {
    float partial[ROWS][SPAN / 4];
    weigh(memory, partial, fragments, tile + SLAB(TILE, 0, slab), false);
    AWAIT(partial, SPAN / 4, 0);
    EACH(r, ROWS) EACH(d, SPAN / 4) sums[r][slab * SPAN / 4 + d] += partial[r][d];
  }
  {% endif %}
}

#define MULTIPLY(scores, held, streamed) multiply(memory, scores, held##_block, streamed##_tile)
#define ACCUMULATE(sums, scores, streamed) accumulate(memory, sums, scores, streamed##_tile)
#define AWAIT_SCORES(scores, pending) AWAIT(scores, COLUMNS, pending)
#define AWAIT_SUMS(sums) {{ "AWAIT(sums, DIMS, 0)" if tiling.planes == 1 }}
#define ROW_MAX(values) EACH(r, ROWS) EACH(i, 2) values[r] = fmax(values[r], swap_lanes(memory, values[r], 1 << i))
#define ROW_SUM(values) EACH(r, ROWS) EACH(i, 2) values[r] += swap_lanes(memory, values[r], 1 << i)
#define NOTE(name, c) ((c) % 2 ? name##_pairs[(c) / 2 * 4].y : name##_pairs[(c) / 2 * 4].x)

#define STAGE_BYTES ({{ streamed | length }} * BYTES(TILE))
#define STAGE_NOTE_BYTES ({{ notes | length }} * TILE * 4)
#define LOCAL_BYTES ({{ held | length }} * BYTES(BLOCK) + STAGES * (STAGE_BYTES + STAGE_NOTE_BYTES))
{% endmacro %}

{% macro fetch_stage(stage, head, tile) %}
      {% for name in streamed %}
      fetch(stages + {{ stage }} * STAGE_BYTES + {{ loop.index0 }} * BYTES(TILE), TILE, STREAMED_ROWS({{ name }}, {{ head }}, {{ tile }}));
      {% endfor %}
      {% for name in notes %}
      fetch_notes(stage_notes + {{ stage }} * STAGE_NOTE_BYTES + {{ loop.index0 }} * TILE * 4,
                  (__global const uint*){{ name }} + NOTE_OFFSET({{ head }}, streamed_length) + {{ tile }},
                  streamed_length - {{ tile }});
      {% endfor %}
{% endmacro %}

{% macro start() %}
  {% if not device.ptx %}
  __local uint4 arena[(EXCHANGE_BYTES + LOCAL_BYTES) / 16];
  const shared_t memory = (shared_t)arena, blocks_start = memory + EXCHANGE_BYTES;
  {% elif tiling.instruction == "wgmma" %}
  __local uchar arena[4096] __attribute__((aligned(128)));
  asm volatile("//sm_90a grow arena to {{ tiling.local_bytes(held | length) }}\n");
  {% if tiling.registers %}
  asm volatile("//sm_90a limit registers to {{ tiling.registers }}\n");
  {% endif %}
  // wgmma swizzles by address, so the pattern must start on a multiple of its period.
  const shared_t memory = (shared_t)(((ulong)arena + 1023) & ~1023ul), blocks_start = memory;
  {% else %}
  __local uint4 arena[LOCAL_BYTES / 16] __attribute__((aligned(128)));
  const shared_t memory = (shared_t)arena, blocks_start = memory;
  {% endif %}
  const shared_t stages = blocks_start + {{ held | length }} * BYTES(BLOCK), stage_notes = stages + STAGES * STAGE_BYTES;
  if (first_head < end_head) {
    {% for name in held %}
    fetch(blocks_start + {{ loop.index0 }} * BYTES(BLOCK), BLOCK, HELD_ROWS({{ name }}));
    {% endfor %}
    {% if tiling.stages > 1 %}
    {{ fetch_stage(0, "first_head", "first_tile") }}
    {% endif %}
  }
  {% for name in held %}
  const shared_t {{ name }}_block = blocks_start + {{ loop.index0 }} * BYTES(BLOCK) + FIRST_HELD_ROW * ROW_BYTES;
  {% endfor %}
  int stage = STAGES - 1;
{% endmacro %}

{% macro advance() %}
    {% if tiling.stages == 1 %}
    BARRIER();
    {{ fetch_stage(0, "head", "tile") }}
    {% endif %}
    await_copies();
    BARRIER();
    {% if tiling.stages > 1 %}
    if (!is_last) {
      {{ fetch_stage("stage", "next_head", "next_tile") }}
    }
    stage ^= 1;
    {% endif %}
    {% for name in streamed %}
    const shared_t {{ name }}_tile = stages + stage * STAGE_BYTES + {{ loop.index0 }} * BYTES(TILE);
    {% endfor %}
    {% for name in notes %}
    __local const {{ name.dtype.value }}2* {{ name }}_pairs =
        (__local const {{ name.dtype.value }}2*)(stage_notes + stage * STAGE_NOTE_BYTES + {{ loop.index0 }} * TILE * 4) + ITEM % 4;
    {% endfor %}
{% endmacro %}
