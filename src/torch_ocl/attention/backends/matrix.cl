{# The back end for matrix units. mma.cl or wgmma.cl does the products; all else is the same for both.

   Operands are PLANES planes of 16-bit numbers, whose sum is the value. A unit has 16 outer rows, and its lanes keep
   their scores and sums as a row of the unit's c fragments.

   Local memory has the outer blocks, then STAGES sets of inner tiles, then as many sets of statistics. A block or tile
   is [plane][slab of 64 dims][row][8 chunks of 16 bytes], with chunks placed by the unit's CHUNK_AT. #}
{% macro definitions() %}
{% set span = 64 if tiling.planes > 1 else tiling.head %}
{% set wgmma_forms = [] if tiling.instruction != "wgmma" else [
    {"name": "wgmma_scores", "columns": tiling.tile, "a": "plain", "b": "plain", "in_place": false},
    {"name": "wgmma_sums", "columns": span, "a": "registers", "b": "transposed", "in_place": false}] %}
{% include "attention/backends/gpu.cl" %}
{% include matrix_unit.header %}
#define PLANES {{ tiling.planes }}
#define STAGES {{ tiling.stages }}
#define ITEM ((int)get_local_id(0))
#define ROWS SLOTS(c, row)
#define SHARE(columns) ((columns) / UNIT_N * SLOTS(c, column))
#define COLUMNS SHARE(TILE)
#define DIMS SHARE(HEAD)
#define RUN {{ [4, matrix_unit.c.run] | min }}
#define OUTER(r) (ITEM / LANES * 16 + LANE_AT(c, row) + SLOT_AT(c, row, r))
#define FROM_FIRST(i) ((i) / SLOTS(c, column) * UNIT_N + SLOT_AT(c, column, (i) % SLOTS(c, column)))
#define INNER(i) (first_inner + FROM_FIRST(i))
#define DIM(d) (LANE_AT(c, column) + FROM_FIRST(d))
#define IS_ROW_LEADER (LANE_AT(c, column) == 0)
// Element i of the fragments, counted one fragment after another.
#define FLAT(values, i) \
  values[SLOT_OF(c, row, (i) % C_COUNT)][(i) / C_COUNT * SLOTS(c, column) + SLOT_OF(c, column, (i) % C_COUNT)]

#define SLABS (HEAD / 64)
#define ROW_BYTES 128
#define BYTES(height) (PLANES * SLABS * (height) * ROW_BYTES)
#define SLAB(height, plane, slab) (((plane) * SLABS + (slab)) * (height) * ROW_BYTES)

// The products of planes that matter, smallest first: the units truncate as they accumulate.
#define PASSES {{ passes | length }}
{% for name, side in (("LEFT", 0 if queries_are_outer else 1), ("RIGHT", 1 if queries_are_outer else 0)) %}
#define {{ name }}_PLANE(pass) \
  ({% for pair in passes[:-1] %}(pass) == {{ loop.index0 }} ? {{ pair[side] }} : {% endfor %}0)
{% endfor %}

// For the same reason, split operands sum each tile afresh, a slab at a time, and ordinary adds take it from there.
#define SPAN {{ span }}
#define SPAN_DIMS SHARE(SPAN)

typedef __local uchar* shared_t;
typedef uint fragments_t[PLANES][TILE / 16][A_WORDS];
{% include "attention/backends/%s.cl" % tiling.instruction %}
{% include "attention/backends/matrix_loads.cl" %}

#define PAIRS (16 * 16 / LANES / 2)  // of a lane's scores, in 16 columns
INLINE void split(const unit_t unit, fragments_t fragments, float scores[ROWS][COLUMNS]) {
  EACH(k, TILE / 16) {
    uint pairs[PLANES][PAIRS];
    EACH(i, PAIRS) {
      const int first = 2 * (k * PAIRS + i);
      float2 rest = (float2)(FLAT(scores, first), FLAT(scores, first + 1));
      EACH(plane, PLANES) pairs[plane][i] = take_piece(&rest, rest);
    }
    EACH(plane, PLANES) sums_as_a(unit, fragments[plane][k], pairs[plane]);
  }
}

INLINE void accumulate(const unit_t unit, float sums[ROWS][DIMS], float scores[ROWS][COLUMNS], const shared_t tile) {
  fragments_t fragments;
  split(unit, fragments, scores);
  {% if tiling.planes == 1 %}
  multiply_pv(unit, sums, fragments, tile, true);
  {% else %}
  EACH(slab, SLABS) {
    float partial[ROWS][SPAN_DIMS];
    multiply_pv(unit, partial, fragments, tile + SLAB(TILE, 0, slab), false);
    AWAIT(partial, SPAN_DIMS, 0);
    EACH(r, ROWS) EACH(d, SPAN_DIMS) sums[r][slab * SPAN_DIMS + d] += partial[r][d];
    EACH(r, ROWS) EACH(d, SPAN_DIMS) COMPUTE_NOW(sums[r][slab * SPAN_DIMS + d]);
  }
  {% endif %}
}

#define MULTIPLY(scores, outer, inner) multiply(unit, scores, outer##_block, inner##_tile)
#define ACCUMULATE(sums, scores, inner) accumulate(unit, sums, scores, inner##_tile)
#define AWAIT_SCORES(scores, pending) AWAIT(scores, COLUMNS, pending)
#define AWAIT_SUMS(sums) if (PLANES == 1) { AWAIT(sums, DIMS, 0); }

INLINE void combine(const unit_t unit, float values[ROWS], const bool takes_max) {
  EACH(r, ROWS) {
    {% for mask in matrix_unit.c.lane_bits("column") %}
    const float other{{ mask }} = swap_lanes(unit, values[r], {{ mask }});
    values[r] = takes_max ? fmax(values[r], other{{ mask }}) : values[r] + other{{ mask }};
    {% endfor %}
  }
}
#define ROW_MAX(values) combine(unit, values, true)
#define ROW_SUM(values) combine(unit, values, false)

{% set has_pairs = matrix_unit.c.run > 1 %}
{% if has_pairs %}
#define STATISTIC(name, i) ((i) % 2 ? name##_own[FROM_FIRST(i) / 2].y : name##_own[FROM_FIRST(i) / 2].x)
#define STATISTICS_T(type) __local const type##2*
{% else %}
#define STATISTIC(name, i) name##_own[FROM_FIRST(i)]
#define STATISTICS_T(type) __local const type*
{% endif %}

{% if queries_are_outer and has_pairs %}
#define LOAD_BIASES(biases) \
  if (bias_has_pairs && tile + TILE <= keys) { \
    EACH(r, ROWS) EACH(pair, COLUMNS / 2) { \
      const float2 values = LOADN(2, bias, BIAS_OF(r, 0) + FROM_FIRST(pair * 2)); \
      biases[r][pair * 2] = values.x; \
      biases[r][pair * 2 + 1] = values.y; \
    } \
  } else LOAD_EACH_BIAS(biases)
{% else %}
#define LOAD_BIASES LOAD_EACH_BIAS
{% endif %}

#define BLOCK_AT(index) (memory + (index) * BYTES(BLOCK))
#define TILE_AT(stage, index) (BLOCK_AT({{ outer | length }}) + ((stage) * 2 + (index)) * BYTES(TILE))
#define STATISTICS_AT(stage, index) (TILE_AT(STAGES, 0) + ((stage) * {{ statistics | length }} + (index)) * TILE * 4)
{% endmacro %}

{% macro load_tiles(stage, head, tile) %}
  {
    {% for name in inner %}
    in_flight_t {{ name }}_in_flight[CHUNKS(TILE)];
    start_load(TILE_AT({{ stage }}, {{ loop.index0 }}), TILE, {{ name }}_in_flight,
               INNER_ROWS({{ name }}, {{ head }}, {{ tile }}));
    {% endfor %}
    {% for name in statistics %}
    load_statistics(STATISTICS_AT({{ stage }}, {{ loop.index0 }}),
                    (__global const uint*){{ name }} + STATISTIC_OFFSET({{ head }}, inner_length) + {{ tile }},
                    inner_length - {{ tile }});
    {% endfor %}
    {% for name in inner %}
    finish_load(TILE_AT({{ stage }}, {{ loop.index0 }}), TILE, {{ name }}_in_flight);
    {% endfor %}
  }
{% endmacro %}

{% macro start() %}
  {% if tiling.instruction == "wgmma" %}
  DECLARE_WGMMA_UNIT(unit, memory, {{ tiling.local_bytes(outer | length) }});
  {% else %}
  DECLARE_UNIT(unit, memory, {{ tiling.local_bytes(outer | length) }});
  {% endif %}
  {% if tiling.registers %}
  LIMIT_REGISTERS({{ tiling.registers }});
  {% endif %}
  {% for name in outer %}
  in_flight_t {{ name }}_in_flight[CHUNKS(BLOCK)];
  start_load(BLOCK_AT({{ loop.index0 }}), BLOCK, {{ name }}_in_flight, OUTER_ROWS({{ name }}));
  {% endfor %}
  {% for name in outer %}
  finish_load(BLOCK_AT({{ loop.index0 }}), BLOCK, {{ name }}_in_flight);
  {% endfor %}
  {{ load_tiles(0, "first_head", "first_tile") if tiling.stages > 1 }}
  {% for name in outer %}
  const shared_t {{ name }}_block = BLOCK_AT({{ loop.index0 }}) + FIRST_OUTER_ROW * ROW_BYTES;
  {% endfor %}
  int stage = STAGES - 1;
{% endmacro %}

{% macro advance() %}
    const int first_inner = UNHOISTED(LANE_AT(c, column));
    {% if tiling.stages == 1 %}
    BARRIER();
    {{ load_tiles(0, "head", "tile") }}
    {% endif %}
    AWAIT_TILES();
    BARRIER();
    {% if tiling.stages > 1 %}
    if (!is_last) {{ load_tiles("stage", "next_head", "next_tile") }}
    stage ^= 1;
    {% endif %}
    {% for name in inner %}
    const shared_t {{ name }}_tile = TILE_AT(stage, {{ loop.index0 }});
    {% endfor %}
    {% for name in statistics %}
    STATISTICS_T({{ name.dtype.value }}) {{ name }}_own =
        (STATISTICS_T({{ name.dtype.value }}))(STATISTICS_AT(stage, {{ loop.index0 }}) + 4 * LANE_AT(c, column));
    {% endfor %}
{% endmacro %}
