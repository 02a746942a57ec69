{# The forward pass. A work-group has one query of up to HEADS heads that share their keys, and one `span` of those.

   The items form teams, whose MEMBERS share the dims of a row. In each TILE, a team scores KEYS keys and adds up their
   values under a running peak of its own. The teams meet once, at the end. #}
{% include "attention/decoding.cl" %}
{% import "attention/flex.cl" as flexing with context %}
{% if flex is defined %}
{{ flexing.decoding_definitions() }}
{% endif %}
{% set run = 4 if device.is_gpu and query.dtype.name == "float32" else 8 %}
#define HEADS {{ HEADS }}
#define ITEMS {{ local_size[0] }}
#define RUN {{ run }}
#define RUNS {{ head // run }}
#define MEMBERS {{ [head // run, local_size[0]] | min }}
#define OWN_RUNS (RUNS / MEMBERS)
#define TEAMS (ITEMS / MEMBERS)
#define KEYS {{ 64 if not device.is_gpu else 2 if HEADS > 2 else 4 }}  // so two work-groups fit in registers
#define TILE (KEYS * TEAMS)
#define EACH_HEAD(h) UNROLL for (int h = 0; h < HEADS; h++)
#define EACH_RUN(i, dim, width) \
  UNROLL for (int i = 0, dim = member * RUN; i < OWN_RUNS; i++, dim += MEMBERS * RUN) if (dim < (width))
#define FETCH(tensor, at, dim) LOAD_PACKED(RUN, tensor, ROW(tensor, key_head, MIN(at, end - 1)) + dim)
#define TILE_FROM(at) {{ "FIRST_LISTED(at)" if flex is defined else "(at)" }}
{% if device.is_gpu %}
// A GPU asks for the next tile's keys, or values, as soon as it has used this tile's.
#define EACH_KEY(j, k) UNROLL for (int j = 0, k = team; j < KEYS; j++, k += TEAMS)
#define RUN_OF(tensor, j, k, i, dim) UNPACK(RUN, tensor)(fetched_##tensor[j * OWN_RUNS + i])
// No load is under a condition, since copying its result to where the branches meet would wait for it.
#define PREFETCH(tensor, tile) EACH_RUN(i, dim, RUNS * RUN) { \
    EACH_KEY(j, k) fetched_##tensor[j * OWN_RUNS + i] = FETCH(tensor, (tile) + k, MIN(dim, tensor##_width - RUN)); \
  }
{% else %}
#define EACH_KEY(j, k) for (int k = 0; k < count; k++)
#define RUN_OF(tensor, j, k, i, dim) UNPACK(RUN, tensor)(FETCH(tensor, tile + k, dim))
#define PREFETCH(tensor, tile)
{% endif %}
typedef VECTOR(float, RUN) run_t;

{% if device.is_gpu %}
typedef float product_t;

INLINE float with_products(float sum, const run_t a, const run_t b) {
  {% for lane in range(run) %}
  sum += a.s{{ lane }} * b.s{{ lane }};
  {% endfor %}
  return sum;
}

INLINE float sum_of(const float sum) { return sum; }
{% else %}
typedef run_t product_t;

INLINE run_t with_products(const run_t sums, const run_t a, const run_t b) { return sums + a * b; }

INLINE float sum_of(const run_t run) {
  const float4 quad = run.lo + run.hi;
  return (quad.x + quad.y) + (quad.z + quad.w);
}
{% endif %}

{% call kernel() %}
  __local union {
    float products[HEADS * TILE][MEMBERS + 1];
    run_t sums[HEADS][TEAMS][RUNS];
  } exchange;
  __local float logits[HEADS * TILE], team_peaks[HEADS][TEAMS], team_totals[HEADS][TEAMS];
  const int item = get_local_id(0), team = item / MEMBERS, member = item % MEMBERS;
  index_t batch = get_group_id(0);
  const index_t part = DIVMOD(batch, parts), start = part * span;
  const index_t row = DIVMOD(batch, queries);
  const index_t earlier_heads = DIVMOD(batch, groups) * HEADS;
  const index_t key_head = DIVMOD(batch, key_heads), first_head = key_head * sharing + earlier_heads;
  const int head_count = MIN(sharing - earlier_heads, HEADS);
  const index_t end = MIN(start + span, {{ "MIN(keys, row + 1)" if is_causal else "keys" }});

  {% if flex is defined %}
  const index_t head = first_head;
  {{ flexing.declare_failures() }}
  {% endif %}
  index_t tile = TILE_FROM(start);
  {% for tensor in ("key", "value") if device.is_gpu %}
  PACKED(RUN, {{ tensor }}) fetched_{{ tensor }}[KEYS * OWN_RUNS];
  PREFETCH({{ tensor }}, tile)
  {% endfor %}

  run_t own_query[HEADS * OWN_RUNS], sums[HEADS * OWN_RUNS];
  float peak[HEADS], total[HEADS];
  EACH_HEAD(h) {
    const index_t query_row = ROW(query, first_head + MIN(h, head_count - 1), row);
    EACH_RUN(i, dim, query_width) own_query[h * OWN_RUNS + i] = LOADN(RUN, query, query_row + dim);
    EACH_RUN(i, dim, value_width) sums[h * OWN_RUNS + i] = 0;
    peak[h] = -INFINITY, total[h] = 0;
  }

  while (tile < end) {
    const int count = MIN(end - tile, TILE);
    const index_t next_tile = TILE_FROM(tile + TILE);
    EACH_KEY(j, k) {
      product_t products[HEADS];
      EACH_HEAD(h) products[h] = 0;
      EACH_RUN(i, dim, key_width) {
        const run_t run = RUN_OF(key, j, k, i, dim);
        EACH_HEAD(h) products[h] = with_products(products[h], own_query[h * OWN_RUNS + i], run);
      }
      EACH_HEAD(h) exchange.products[h * TILE + k][member] = sum_of(products[h]);
    }
    PREFETCH(key, next_tile)
    BARRIER();
    for (int place = item; place < HEADS * TILE; place += ITEMS) {
      const int k = place % TILE, h = MIN(place / TILE, head_count - 1);
      logits[place] = -INFINITY;
      if (k >= count) continue;
      float score = 0;
      UNROLL for (int other = 0; other < MEMBERS; other++) score += exchange.products[place][other];
      logits[place] = score * scale{{ " + LOAD(bias, ROW(bias, first_head + h, row) + tile + k)" if bias }};
      {% if flex is defined %}
      {{ flexing.decode() }}
      {% endif %}
    }
    BARRIER();
    EACH_HEAD(h) {
      float new_peak = peak[h];
      EACH_KEY(j, k) new_peak = MAX(logits[h * TILE + k], new_peak);
      const float decay = WEIGHT(peak[h], new_peak);
      peak[h] = new_peak;
      total[h] *= decay;
      EACH_RUN(i, dim, value_width) sums[h * OWN_RUNS + i] *= decay;
    }
    // With flex, a cache may hold anything in a block that is not listed.
    EACH_KEY(j, k) if ({{ "logits[k] != -INFINITY" if flex is defined else "k < count" }}) {
      float weights[HEADS];
      EACH_HEAD(h) total[h] += weights[h] = WEIGHT(logits[h * TILE + k], peak[h]);
      EACH_RUN(i, dim, value_width) {
        const run_t run = RUN_OF(value, j, k, i, dim);
        EACH_HEAD(h) sums[h * OWN_RUNS + i] += weights[h] * run;
      }
    }
    PREFETCH(value, next_tile)
    tile = next_tile;
  }

  {% if flex is defined %}
  {{ flexing.raise_failures() }}
  {% endif %}
  EACH_HEAD(h) {
    EACH_RUN(i, dim, value_width) exchange.sums[h][team][dim / RUN] = sums[h * OWN_RUNS + i];
    if (member == 0) team_peaks[h][team] = peak[h], team_totals[h][team] = total[h];
  }
  BARRIER();
  for (int place = item; place < head_count * RUNS; place += ITEMS) {
    const int h = place / RUNS, dim = place % RUNS * RUN;
    if (dim >= value_width) continue;
    float row_peak = -INFINITY, row_total = 0;
    run_t sum = 0;
    _Pragma("unroll 8") for (int other = 0; other < TEAMS; other++) row_peak = MAX(team_peaks[h][other], row_peak);
    _Pragma("unroll 8") for (int other = 0; other < TEAMS; other++) {
      const float decay = WEIGHT(team_peaks[h][other], row_peak);
      row_total += decay * team_totals[h][other];
      sum += decay * exchange.sums[h][other][dim / RUN];
    }
    const index_t flat_row = (batch * key_heads.value * sharing + first_head + h) * queries.value + row;
    {% if is_partial %}
    const index_t at = flat_row * parts.value + part;
    STOREN(RUN, part_sums, at * value_width + dim, sum);
    if (dim == 0) part_peaks[at] = row_peak, part_totals[at] = row_total;
    {% else %}
    STOREN(RUN, out, ROW(out, first_head + h, row) + dim, sum * INVERSE(row_total));
    if (dim == 0) STORE_LOGSUMEXP(flat_row, row_peak, row_total)
    {% endif %}
  }
{% endcall %}
