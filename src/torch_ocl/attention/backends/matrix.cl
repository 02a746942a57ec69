{# The engine for NVIDIA's matrix units. mma.cl or wgmma.cl does the products; all else is the same for both.

   Operands are PLANES planes of 16-bit numbers, whose sum is the value. A warp holds 16 rows. Of each 16 x 8 patch
   of scores or sums, an item has two neighbours in row lane / 4, and two more eight rows down.

   Local memory has the held blocks, then STAGES sets of streamed tiles, then as many sets of notes. A block or tile
   is [plane][slab of 64 dims][row][8 chunks of 16 bytes], with chunk i of a row at i ^ (row % 8). #}
{% macro definitions() %}
{% include "attention/backends/gpu.cl" %}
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
#define IS_ROW_LEADER (ITEM % 4 == 0)

#define SLABS (HEAD / 64)
#define ROW_BYTES 128
#define BYTES(height) (PLANES * SLABS * (height) * ROW_BYTES)
#define SLAB(height, plane, slab) (((plane) * SLABS + (slab)) * (height) * ROW_BYTES)
#define CHUNK(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) & 7)) << 4))

// The products of planes that matter, smallest first: the units truncate as they accumulate.
#define PASSES {{ passes | length }}
{% for name, side in (("LEFT", 0 if holds_queries else 1), ("RIGHT", 1 if holds_queries else 0)) %}
#define {{ name }}_PLANE(pass) \
  ({% for pair in passes[:-1] %}(pass) == {{ loop.index0 }} ? {{ pair[side] }} : {% endfor %}0)
{% endfor %}

// For the same reason, split operands sum each tile afresh, a slab at a time, and ordinary adds take it from there.
#define SPAN {{ 64 if tiling.planes > 1 else tiling.head }}

typedef __local uchar* shared_t;
typedef uint fragments_t[PLANES][TILE / 16][4];
{% include "attention/backends/%s.cl" % ("ptx" if device.ptx else "ptx_emulated") %}
{% include "attention/backends/%s.cl" % tiling.instruction %}
{% include "attention/backends/matrix_loads.cl" %}

// Scores already lie as the units want their left operand.
INLINE void split(fragments_t fragments, float scores[ROWS][COLUMNS]) {
  EACH(k, TILE / 16) EACH(i, 4) {
    float2 rest = (float2)(scores[i % 2][k * 4 + i / 2 * 2], scores[i % 2][k * 4 + i / 2 * 2 + 1]);
    EACH(plane, PLANES) fragments[plane][k][i] = take_piece(&rest, rest);
  }
}

INLINE void accumulate(const shared_t memory, float sums[ROWS][DIMS], float scores[ROWS][COLUMNS],
                       const shared_t tile) {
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

{% if holds_queries %}
#define LOAD_BIASES(biases) \
  if (bias_has_pairs && tile + TILE <= keys) { \
    EACH(r, ROWS) EACH(pair, COLUMNS / 2) { \
      const float2 values = LOADN(2, bias, BIAS_OF(r, 0) + pair * 8); \
      biases[r][pair * 2] = values.x; \
      biases[r][pair * 2 + 1] = values.y; \
    } \
  } else LOAD_EACH_BIAS(biases)
{% else %}
#define LOAD_BIASES LOAD_EACH_BIAS
{% endif %}

#define BLOCK_AT(index) (blocks_start + (index) * BYTES(BLOCK))
#define TILE_AT(stage, index) (BLOCK_AT({{ held | length }}) + ((stage) * 2 + (index)) * BYTES(TILE))
#define NOTES_AT(stage, index) (TILE_AT(STAGES, 0) + ((stage) * {{ notes | length }} + (index)) * TILE * 4)
#define LOCAL_BYTES {{ tiling.local_bytes(held | length) }}
{% endmacro %}

{% macro load_tiles(stage, head, tile) %}
  {
    {% for name in streamed %}
    in_flight_t {{ name }}_in_flight[CHUNKS(TILE)];
    start_load(TILE_AT({{ stage }}, {{ loop.index0 }}), TILE, {{ name }}_in_flight,
               STREAMED_ROWS({{ name }}, {{ head }}, {{ tile }}));
    {% endfor %}
    {% for name in notes %}
    load_notes(NOTES_AT({{ stage }}, {{ loop.index0 }}),
               (__global const uint*){{ name }} + NOTE_OFFSET({{ head }}, streamed_length) + {{ tile }},
               streamed_length - {{ tile }});
    {% endfor %}
    {% for name in streamed %}
    finish_load(TILE_AT({{ stage }}, {{ loop.index0 }}), TILE, {{ name }}_in_flight);
    {% endfor %}
  }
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
  {% for name in held %}
  in_flight_t {{ name }}_in_flight[CHUNKS(BLOCK)];
  start_load(BLOCK_AT({{ loop.index0 }}), BLOCK, {{ name }}_in_flight, HELD_ROWS({{ name }}));
  {% endfor %}
  {% for name in held %}
  finish_load(BLOCK_AT({{ loop.index0 }}), BLOCK, {{ name }}_in_flight);
  {% endfor %}
  {{ load_tiles(0, "first_head", "first_tile") if tiling.stages > 1 }}
  {% for name in held %}
  const shared_t {{ name }}_block = BLOCK_AT({{ loop.index0 }}) + FIRST_HELD_ROW * ROW_BYTES;
  {% endfor %}
  int stage = STAGES - 1;
{% endmacro %}

{% macro advance() %}
    {% if tiling.stages == 1 %}
    BARRIER();
    {{ load_tiles(0, "head", "tile") }}
    {% endif %}
    await_copies();
    BARRIER();
    {% if tiling.stages > 1 %}
    if (!is_last) {{ load_tiles("stage", "next_head", "next_tile") }}
    stage ^= 1;
    {% endif %}
    {% for name in streamed %}
    const shared_t {{ name }}_tile = TILE_AT(stage, {{ loop.index0 }});
    {% endfor %}
    {% for name in notes %}
    __local const {{ name.dtype.value }}2* {{ name }}_pairs =
        (__local const {{ name.dtype.value }}2*)NOTES_AT(stage, {{ loop.index0 }}) + ITEM % 4;
    {% endfor %}
{% endmacro %}
