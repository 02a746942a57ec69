{# What the forward kernel and the two gradient kernels share.

   A work-group holds a block of one head's rows, and streams the other side past it tile by tile. The forward and
   the query's gradient hold queries; the key's and value's gradients hold keys. No two groups write to the same
   place, so every result is deterministic.

                    TILE streamed rows            HEAD
                  +-------------------+       +---------+
     BLOCK held   |      scores       |  -->  |  sums   |     MULTIPLY:   scores = held x streamed'
        rows      | [ROWS][COLUMNS]   |       | [ROWS]  |     ACCUMULATE: sums  += scores x streamed
                  |   for each item   |       | [DIMS]  |
                  +-------------------+       +---------+

   An engine (engines/) shares these out among work-items, and does the two products. It defines:
     real, WIDTH                      float, or a vector of WIDTH neighbouring held rows
     HELD(r), STREAMED(c), DIM(d)     an item's places in the block, the tile and the head; RUN dims are neighbours
     EACH(i, n), EACH_LANE            loops over an item's share
     LOAD_BIASES                      the bias of each score
     AWAIT_SCORES, AWAIT_SUMS         wait for a product, leaving `pending` later ones in flight
     ROW_MAX, ROW_SUM                 combine the values of the items that share a row; IS_ROW_LEADER is one of them
     NOTE(name, c)                    a streamed row's number in one of `notes`

   The importing template sets `holds_queries`, and names its `held` and `streamed` tensors and its `notes`. #}
{% import "attention/backends/%s.cl" % tiling.engine as engine with context %}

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
#define ROWS_OF(tensor, head, row, length) ((rows_t){ \
  tensor + ROW_OFFSET(tensor, head, row), tensor##_strides[2], tensor##_strides[3], (length) - (row), WIDTH_OF(tensor)})
#define HELD_ROWS(tensor) ROWS_OF(tensor, held_head, block, held_length)
#define STREAMED_ROWS(tensor, head, tile) \
  ROWS_OF(tensor, {{ "key_head" if holds_queries else "head" }}, tile, streamed_length)
#define BIAS_OFFSET(tensor, held_row, streamed_row) \
  (ROW_OFFSET(tensor, head, {{ "held_row) + (streamed_row" if holds_queries else "streamed_row) + (held_row" }}))
// Notes are dense, with a row for each head of the queries.
#define NOTE_OFFSET(head, length) ((batch * heads + (head)) * (length))
#define READ_NOTE(name, row) \
  ((row) < streamed_length ? name[NOTE_OFFSET(head, streamed_length) + (row)] : 0)

{{ engine.definitions() }}

#define EACH_SCORE(r, c) EACH(r, ROWS) EACH(c, COLUMNS)
#define HELD_ROW(r) (block + HELD(r) + lane)
#define NEAREST_HELD_ROW(r) MIN(HELD_ROW(r), held_length - 1)
#define CLEAR(sums) EACH(r, ROWS) EACH(d, DIMS) sums[r][d] = 0
typedef VECTOR(uint, WIDTH) draw_t;

// Each of the item's runs of dims that lies within `tensor`, and the `offset` of the run there.
#define EACH_RUN(tensor, r, run) \
  EACH(r, ROWS) EACH_LANE if (HELD_ROW(r) < held_length) EACH(run, DIMS / RUN) if (DIM(run * RUN) < WIDTH_OF(tensor))
#define RUN_OFFSET(tensor, r, run) (ROW_OFFSET(tensor, held_head, HELD_ROW(r)) + DIM(run * RUN))
#define IN_RUN(i) UNROLL for (int i = 0; i < RUN; i++)

#define STORE_ROWS(tensor, sums, factor) \
  EACH(r, ROWS) EACH(d, DIMS) sums[r][d] *= (factor); \
  EACH_RUN(tensor, r, run) { \
    VECTOR(float, RUN) values; \
    IN_RUN(i) LANE(float, values, i) = LANE(float, sums[r][run * RUN + i], lane); \
    STOREN(RUN, tensor, RUN_OFFSET(tensor, r, run), values); \
  }
#define LOAD_HELD_NOTE(type, values, name, head) \
  EACH(r, ROWS) EACH_LANE LANE(type, values[r], lane) = name[NOTE_OFFSET(head, held_length) + NEAREST_HELD_ROW(r)]
#define STORE_HELD_NOTE(name, values) \
  EACH(r, ROWS) EACH_LANE if (IS_ROW_LEADER && HELD_ROW(r) < held_length) \
    name[NOTE_OFFSET(held_head, held_length) + HELD_ROW(r)] = LANE(float, values[r], lane)

{% set is_cpu_shaped = tiling.engine == "vectors" %}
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
#define UNLESS_DROPPED(x, r, c) \
  (held_draws[r] * (uint)NOTE({{ "key_draws" if holds_queries else "query_draws" }}, c) >= drop_below ? (x) : (real)(0))
{% else %}
#define UNLESS_DROPPED(x, r, c) (x)
{% endif %}
{% endmacro %}

{# Groups run section by section, so that a few heads share the cache, and in each the longest blocks come first. #}
{% macro locate() %}
  index_t rest = first_group + get_group_id(0);
  const index_t head_in_section = DIVMOD(rest, section);
  const index_t rank = DIVMOD(rest, blocks);
  rest = rest * section.value + head_in_section;
  const index_t held_head = DIVMOD(rest, held_heads);
  const index_t batch = rest;
  {% if holds_queries %}
  const index_t held_length = queries, streamed_length = keys;
  const index_t block = (blocks.value - 1 - rank) * BLOCK;
  const index_t key_head = DIVIDE(held_head, sharing);
  const index_t first_head = held_head;
  const index_t first_tile = 0, end_tile = {{ "MIN(keys, MIN(queries, block + BLOCK))" if is_causal else "keys" }};
  {% else %}
  const index_t held_length = keys, streamed_length = queries;
  const index_t block = rank * BLOCK;
  const index_t first_tile = {{ "MIN(block, queries - 1) / TILE * TILE" if is_causal else "0" }}, end_tile = queries;
  const index_t first_head = held_head * sharing.value;
  {% endif %}
  {{ engine.start() }}
  {% if query_draws %}
  const uint drop_below = convert_uint_sat(dropout * 0x1p32f);
  draw_t held_draws[ROWS];
  LOAD_HELD_NOTE(uint, held_draws, {{ "query_draws" if holds_queries else "key_draws" }}, first_head);
  {% endif %}
{% endmacro %}

{# Runs at least once. `head` counts the queries' heads: held keys meet all the heads that share them. #}
{% macro for_each_tile() %}
  index_t head = first_head, tile = first_tile;
  bool is_last;
  do {
    const bool ends_head = tile + TILE >= end_tile;
    {% if holds_queries %}
    const index_t next_head = head, next_tile = tile + TILE;
    is_last = ends_head;
    {% else %}
    const index_t next_head = head + ends_head, next_tile = ends_head ? first_tile : tile + TILE;
    is_last = next_head == first_head + sharing.value;
    {% endif %}
    {{ engine.advance() }}
    {{ caller() }}
    {% if query_draws and not holds_queries %}
    if (ends_head && !is_last) LOAD_HELD_NOTE(uint, held_draws, key_draws, next_head);
    {% endif %}
    head = next_head;
    tile = next_tile;
  } while (!is_last);
{% endmacro %}

{# Waits for `scores`, and turns them into logits, counted in LOGIT_UNIT. #}
{% macro await_logits(pending) %}
    {% if bias %}
    real biases[ROWS][COLUMNS];
    LOAD_BIASES(biases);
    {% endif %}
    AWAIT_SCORES(scores, {{ pending }});
    {% if not defers_scale %}
    EACH_SCORE(r, c) scores[r][c] = scores[r][c] * scale{{ " + biases[r][c]" if bias }};
    {% endif %}
    {% if holds_queries %}
    if (tile + TILE > keys) {
      const int remaining = keys - tile;
      EACH_SCORE(r, c) scores[r][c] = STREAMED(c) < remaining ? scores[r][c] : (real)(-INFINITY);
    }
    {% endif %}
    {% if is_causal %}
    if ({{ "tile + TILE > block" if holds_queries else "block + BLOCK > tile" }}) {
      const int lead = block - tile;
      EACH_SCORE(r, c) {
        const VECTOR(int, WIDTH) held_row = lead + HELD(r) + LANE_NUMBERS;
        scores[r][c] = held_row {{ ">=" if holds_queries else "<=" }} STREAMED(c) ? scores[r][c] : (real)(-INFINITY);
      }
    }
    {% endif %}
{% endmacro %}
