{# What the forward kernel and the two gradient kernels share.

   A work-group keeps a block of one head's rows (the outer side), and loops over the other side (the inner) tile by
   tile. Queries are outer in the forward pass and the query's gradient; keys in the key's and value's gradients. No
   two groups write to the same place, so every result is deterministic.

                     TILE inner rows              HEAD
                  +-------------------+       +---------+
     BLOCK outer  |      scores       |  -->  |  sums   |     MULTIPLY:   scores = outer x inner'
        rows      | [ROWS][COLUMNS]   |       | [ROWS]  |     ACCUMULATE: sums  += scores x inner
                  |   for each item   |       | [DIMS]  |
                  +-------------------+       +---------+

   A back end shares these out among work-items, and does the two products. It defines:
     real, WIDTH                      float, or a vector of WIDTH neighbouring outer rows
     OUTER(r), INNER(c), DIM(d)       an item's places in the block, the tile and the head; RUN dims are neighbours
     EACH(i, n), EACH_LANE            loops over an item's share
     LOAD_BIASES                      the bias of each score
     AWAIT_SCORES, AWAIT_SUMS         wait for a product, leaving `pending` later ones in flight
     ROW_MAX, ROW_SUM                 combine the values of the items that share a row; IS_ROW_LEADER is one of them
     STATISTIC(name, c)               an inner row's number in one of `statistics`

   The importing template sets `queries_are_outer`, and names its `outer` and `inner` tensors and its `statistics`:
   tensors with one number for each row. flex.cl has what `flex` adds, and with `visits` only listed tiles are taken. #}
{% import "attention/flex.cl" as flexing with context %}
{% import "attention/visits.cl" as visiting with context %}
{% import "attention/backends/%s.cl" % tiling.backend as backend with context %}

{% macro definitions() %}
#define HEAD {{ tiling.head }}
#define BLOCK {{ tiling.block }}
#define TILE {{ tiling.tile }}
#define ITEMS {{ tiling.items }}

// One head's rows from some row on. Beyond `count` and `width` they read as zeros.
typedef struct {
  __global const query_stored* first;
  index_t stride, plane_stride, count, width;
} rows_t;

#define ROW_OFFSET(tensor, head, row) \
  (batch * tensor##_strides[0] + (head) * tensor##_strides[1] + (row) * tensor##_strides[2])
#define WIDTH_OF(tensor) {{ "HEAD" if fills_head else "tensor##_width" }}
#define MAKE_ROWS(first, stride, plane_stride, count, width) ((rows_t){first, stride, plane_stride, count, width})
#define ROWS_OF(tensor, head, row, length) MAKE_ROWS( \
  tensor + ROW_OFFSET(tensor, head, row), tensor##_strides[2], tensor##_strides[3], (length) - (row), WIDTH_OF(tensor))
#define OUTER_ROWS(tensor) ROWS_OF(tensor, outer_head, block, outer_length)
#define INNER_ROWS(tensor, head, tile) \
  ROWS_OF(tensor, {{ "key_head" if queries_are_outer else "head" }}, tile, inner_length)
{% if queries_are_outer %}
#define BIAS_OFFSET(tensor, outer_row, inner_row) (ROW_OFFSET(tensor, head, outer_row) + (inner_row))
{% else %}
#define BIAS_OFFSET(tensor, outer_row, inner_row) (ROW_OFFSET(tensor, head, inner_row) + (outer_row))
{% endif %}
// Statistics are dense, with a row for each head of the queries.
#define STATISTIC_OFFSET(head, length) ((batch * heads + (head)) * (length))
#define READ_STATISTIC(name, row) \
  ((row) < inner_length ? name[STATISTIC_OFFSET(head, inner_length) + (row)] : 0)

{{ backend.definitions() }}

#define EACH_SCORE(r, c) EACH(r, ROWS) EACH(c, COLUMNS)
#define OUTER_ROW(r) (block + OUTER(r) + lane)
#define NEAREST_OUTER_ROW(r) MIN(OUTER_ROW(r), outer_length - 1)
#define CLEAR(sums) EACH(r, ROWS) EACH(d, DIMS) sums[r][d] = 0
typedef VECTOR(uint, WIDTH) draw_t;

// Each of the item's runs of dims that lies within `tensor`, and the `offset` of the run there.
#define EACH_OWN_ROW(r) EACH(r, ROWS) EACH_LANE if (OUTER_ROW(r) < outer_length)
#define EACH_RUN(tensor, r, run) EACH_OWN_ROW(r) EACH(run, DIMS / RUN) if (DIM(run * RUN) < WIDTH_OF(tensor))
#define RUN_OFFSET(tensor, r, run) (ROW_OFFSET(tensor, outer_head, OUTER_ROW(r)) + DIM(run * RUN))
#define IN_RUN(i) UNROLL for (int i = 0; i < RUN; i++)

#define STORE_RUN(tensor, sums, r, run) { \
    VECTOR(float, RUN) values; \
    IN_RUN(i) LANE(float, values, i) = LANE(float, sums[r][(run) * RUN + i], lane); \
    STOREN(RUN, tensor, RUN_OFFSET(tensor, r, (run)), values); \
  }
{% if tiling.backend == "matrix" and matrix_unit.lanes == 16 and tiling.head == 128 %}
{# A lane has a whole row. Intel's older compilers would not unroll one loop over it, and so keep the sums in memory. #}
#define STORE_HALF(tensor, sums, first) \
  EACH_OWN_ROW(r) EACH(run, 64 / RUN) if (first + run * RUN < WIDTH_OF(tensor)) \
    STORE_RUN(tensor, sums, r, first / RUN + run)
#define STORE_RUNS(tensor, sums) STORE_HALF(tensor, sums, 0) STORE_HALF(tensor, sums, 64)
{% else %}
#define STORE_RUNS(tensor, sums) EACH_RUN(tensor, r, run) STORE_RUN(tensor, sums, r, run)
{% endif %}
#define STORE_ROWS(tensor, sums, factor) \
  EACH(r, ROWS) EACH(d, DIMS) sums[r][d] *= (factor); \
  STORE_RUNS(tensor, sums)
#define LOAD_OUTER_STATISTIC(type, values, name, head) \
  EACH(r, ROWS) EACH_LANE \
    LANE(type, values[r], lane) = name[STATISTIC_OFFSET(head, outer_length) + NEAREST_OUTER_ROW(r)]
#define STORE_OUTER_STATISTIC(name, values) \
  EACH(r, ROWS) EACH_LANE if (IS_ROW_LEADER && OUTER_ROW(r) < outer_length) \
    name[STATISTIC_OFFSET(outer_head, outer_length) + OUTER_ROW(r)] = LANE(float, values[r], lane)

{% set is_cpu_shaped = tiling.backend == "vectors" %}
{% include "attention/exponential.cl" %}

// WEIGHT is exp(logit - base) / 2^remainder. A mask's lowest float must meet `base` before anything scales it.
{% if defers_scale %}
#define LOGIT_UNIT scale
#define WEIGHT(logit, base, remainder) power_of_two((logit) * (scale * M_LOG2E_F) + (base) * -M_LOG2E_F)
{% else %}
#define LOGIT_UNIT 1.0f
#define WEIGHT(logit, base, remainder) power_of_two(((logit) - (base)) * M_LOG2E_F - (remainder))
{% endif %}

// dropout.py explains the draws.
{% if query_draws %}
#define INNER_DRAW(c) (uint)STATISTIC({{ "key_draws" if queries_are_outer else "query_draws" }}, c)
#define UNLESS_DROPPED(x, r, c) (outer_draws[r] * INNER_DRAW(c) >= drop_below ? (x) : (real)(0))
{% else %}
#define UNLESS_DROPPED(x, r, c) (x)
{% endif %}
{% if flex is defined %}
{{ flexing.block_definitions() }}
{% elif visits is defined %}
{{ visiting.constants() }}
{% endif %}
{% endmacro %}

{# Groups run section by section, so that a few heads share the cache, and in each the longest blocks come first. #}
{% macro locate() %}
  index_t rest = first_group + get_group_id(0);
  const index_t head_in_section = DIVMOD(rest, section);
  const index_t rank = DIVMOD(rest, blocks);
  rest = rest * section.value + head_in_section;
  const index_t outer_head = DIVMOD(rest, outer_heads);
  const index_t batch = rest;
  {% if queries_are_outer %}
  const index_t outer_length = queries, inner_length = keys;
  const index_t block = (blocks.value - 1 - rank) * BLOCK;
  const index_t key_head = DIVIDE(outer_head, sharing);
  const index_t first_head = outer_head;
  {% if visits is not defined %}
  const index_t first_tile = 0, end_tile = {{ "MIN(keys, MIN(queries, block + BLOCK))" if is_causal else "keys" }};
  {% endif %}
  {% else %}
  const index_t outer_length = keys, inner_length = queries;
  const index_t block = rank * BLOCK;
  {% if visits is not defined %}
  const index_t first_tile = {{ "MIN(block, queries - 1) / TILE * TILE" if is_causal else "0" }}, end_tile = queries;
  {% endif %}
  const index_t first_head = outer_head * sharing.value;
  {% endif %}
  {% if flex is defined %}
  {{ flexing.declare_failures() }}
  {% endif %}
  {% if visits is defined %}
  {{ visiting.start() }}
  {% endif %}
  {{ backend.start() }}
  {% if query_draws %}
  const uint drop_below = convert_uint_sat(dropout * 0x1p32f);
  draw_t outer_draws[ROWS];
  LOAD_OUTER_STATISTIC(uint, outer_draws, {{ "query_draws" if queries_are_outer else "key_draws" }}, first_head);
  {% endif %}
{% endmacro %}

{# Runs at least once. `head` counts the queries' heads: outer keys meet all the heads that share them. #}
{% macro for_each_tile() %}
  index_t head = first_head, tile = first_tile;
  bool is_last;
  do {
    {% if visits is defined %}
    {{ visiting.find_next() }}
    {% else %}
    const bool ends_head = tile + TILE >= end_tile;
    {% if queries_are_outer %}
    const index_t next_head = head, next_tile = tile + TILE;
    is_last = ends_head;
    {% else %}
    const index_t next_head = head + ends_head, next_tile = ends_head ? first_tile : tile + TILE;
    is_last = next_head == first_head + sharing.value;
    {% endif %}
    {% endif %}
    {{ backend.advance() }}
    {{ caller() }}
    {% if query_draws and not queries_are_outer %}
    if (ends_head && !is_last) LOAD_OUTER_STATISTIC(uint, outer_draws, key_draws, next_head);
    {% endif %}
    head = next_head;
    tile = next_tile;
  } while (!is_last);
  {% if flex is defined %}
  {{ flexing.raise_failures() }}
  {% endif %}
{% endmacro %}

{# Takes the logits' gradients back through flex's score_mod. A masked score has none, whatever the formula says. #}
{% macro differentiate(gradients) %}
    EACH_SCORE(r, c) {
      const real score = unmodified[r][c], gradient = {{ gradients }}[r][c];
      real result;
      {{ flex.gradient }}
      {{ gradients }}[r][c] = gradient == 0 ? (real)(0) : result;
    }
{% endmacro %}

{# Waits for `scores`, and turns them into logits, counted in LOGIT_UNIT. #}
{% macro await_logits(pending) %}
    {% if bias and visits is not defined %}
    real biases[ROWS][COLUMNS];
    LOAD_BIASES(biases);
    {% endif %}
    AWAIT_SCORES(scores, {{ pending }});
    {% if bias and visits is defined %}
    EACH_SCORE(r, c) scores[r][c] *= scale;
    if (VISIT_STATE(visit) != FULL) {
      real biases[ROWS][COLUMNS];
      LOAD_BIASES(biases);
      EACH_SCORE(r, c) scores[r][c] += biases[r][c];
    }
    {% elif not defers_scale %}
    EACH_SCORE(r, c) scores[r][c] = scores[r][c] * scale{{ " + biases[r][c]" if bias }};
    {% endif %}
    {% if flex is defined %}
    {{ flexing.modify_and_mask() }}
    {% endif %}
    {% if queries_are_outer %}
    if (tile + TILE > keys) {
      const int remaining = keys - tile;
      EACH_SCORE(r, c) scores[r][c] = INNER(c) < remaining ? scores[r][c] : (real)(-INFINITY);
    }
    {% endif %}
    {% if is_causal %}
    if ({{ "tile + TILE > block" if queries_are_outer else "block + BLOCK > tile" }}) {
      const int lead = block - tile;
      EACH_SCORE(r, c) {
        const VECTOR(int, WIDTH) outer_row = lead + OUTER(r) + LANE_NUMBERS;
        scores[r][c] = outer_row {{ ">=" if queries_are_outer else "<=" }} INNER(c) ? scores[r][c] : (real)(-INFINITY);
      }
    }
    {% endif %}
{% endmacro %}
