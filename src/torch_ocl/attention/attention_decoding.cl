{# The forward pass for one query and one `span` of keys in each work-group.

   For each TILE of keys, SCORERS neighbouring items first share each key's dot product. Then the items form teams,
   each of which adds up some of the values under a running peak of its own. The teams meet once, at the end. #}
{% include "attention/decoding.cl" %}
{% import "attention/flex.cl" as flexing with context %}
{% if flex is defined %}
{{ flexing.decoding_definitions() }}
{% endif %}
{% set run = 4 if device.is_gpu and query.dtype.name == "float32" else 8 %}
{# More scorers each keep less of the query. #}
{% set scorers = 16 if device.registers < 128 and head >= 128 else 8 %}
#define ITEMS {{ local_size[0] }}
#define TILE {{ [local_size[0], 64] | max }}
#define RUN {{ run }}
#define RUNS {{ head // run }}
#define SCORERS {{ [scorers, head // run, local_size[0]] | min }}
#define MEMBERS {{ [head // run, local_size[0]] | min }}
#define TEAMS (ITEMS / MEMBERS)
// The runs of a row that fall to one of `sharers` items.
#define EACH_RUN(i, dim, sharers, width) \
  UNROLL for (int i = 0, dim = item % sharers * RUN; i < RUNS / sharers; i++, dim += sharers * RUN) if (dim < (width))
typedef VECTOR(float, RUN) run_t;

INLINE float sum_of(const run_t run) {
  const float4 quad = {{ "run" if run == 4 else "run.lo + run.hi" }};
  return (quad.x + quad.y) + (quad.z + quad.w);
}

{% call kernel() %}
  __local run_t team_sums[TEAMS][RUNS];
  __local float products[TILE][SCORERS + 1], logits[TILE], team_peaks[TEAMS], team_totals[TEAMS];
  const int item = get_local_id(0), team = item / MEMBERS;
  index_t batch = get_group_id(0);
  const index_t start = DIVMOD(batch, parts) * span;
  const index_t row = DIVMOD(batch, queries);
  const index_t head = DIVMOD(batch, heads), key_head = DIVIDE(head, sharing);
  const index_t end = MIN(start + span, {{ "MIN(keys, row + 1)" if is_causal else "keys" }});

  run_t own_query[RUNS / SCORERS], sums[RUNS / MEMBERS];
  EACH_RUN(i, dim, SCORERS, query_width) own_query[i] = LOADN(RUN, query, ROW(query, head, row) + dim);
  EACH_RUN(i, dim, MEMBERS, value_width) sums[i] = 0;
  float peak = -INFINITY, total = 0;

  {% if flex is defined %}
  {{ flexing.declare_failures() }}
  for (index_t tile = FIRST_LISTED(start); tile < end; tile = FIRST_LISTED(tile + TILE)) {
  {% else %}
  for (index_t tile = start; tile < end; tile += TILE) {
  {% endif %}
    const int count = MIN(end - tile, TILE);
    _Pragma("unroll 4") for (int k = item / SCORERS; k < count; k += ITEMS / SCORERS) {
      run_t sum = 0;
      EACH_RUN(i, dim, SCORERS, query_width) sum += own_query[i] * LOADN(RUN, key, ROW(key, key_head, tile + k) + dim);
      products[k][item % SCORERS] = sum_of(sum);
    }
    BARRIER();
    for (int k = item; k < count; k += ITEMS) {
      float score = 0;
      UNROLL for (int scorer = 0; scorer < SCORERS; scorer++) score += products[k][scorer];
      logits[k] = score * scale{{ " + LOAD(bias, ROW(bias, head, row) + tile + k)" if bias }};
      {% if flex is defined %}
      {{ flexing.decode() }}
      {% endif %}
    }
    BARRIER();
    float new_peak = peak;
    for (int k = team; k < count; k += TEAMS) new_peak = MAX(logits[k], new_peak);
    const float decay = WEIGHT(peak, new_peak);
    peak = new_peak;
    total *= decay;
    EACH_RUN(i, dim, MEMBERS, value_width) sums[i] *= decay;
    _Pragma("unroll 4") for (int k = team; k < count; k += TEAMS) {
      {% if flex is defined %}
      if (logits[k] == -INFINITY) continue;  // a cache may hold anything in a block that is not listed
      {% endif %}
      const float weight = WEIGHT(logits[k], peak);
      total += weight;
      const index_t value_row = ROW(value, key_head, tile + k);
      EACH_RUN(i, dim, MEMBERS, value_width) sums[i] += weight * LOADN(RUN, value, value_row + dim);
    }
  }

  {% if flex is defined %}
  {{ flexing.raise_failures() }}
  {% endif %}
  EACH_RUN(i, dim, MEMBERS, value_width) team_sums[team][dim / RUN] = sums[i];
  if (item % MEMBERS == 0) {
    team_peaks[team] = peak;
    team_totals[team] = total;
  }
  BARRIER();
  if (team > 0) return;
  for (int other = 0; other < TEAMS; other++) peak = MAX(team_peaks[other], peak);
  total = 0;
  EACH_RUN(i, dim, MEMBERS, value_width) sums[i] = 0;
  for (int other = 0; other < TEAMS; other++) {
    const float decay = WEIGHT(team_peaks[other], peak);
    total += decay * team_totals[other];
    EACH_RUN(i, dim, MEMBERS, value_width) sums[i] += decay * team_sums[other][dim / RUN];
  }
  const index_t group = get_group_id(0);
  {% if is_partial %}
  EACH_RUN(i, dim, MEMBERS, value_width) {
    UNROLL for (int j = 0; j < RUN; j++) part_sums[group * value_width + dim + j] = LANE(float, sums[i], j);
  }
  if (item == 0) {
    part_peaks[group] = peak;
    part_totals[group] = total;
  }
  {% else %}
  EACH_RUN(i, dim, MEMBERS, value_width) STOREN(RUN, out, ROW(out, head, row) + dim, sums[i] * INVERSE(total));
  if (item == 0) STORE_LOGSUMEXP(group, peak, total)
  {% endif %}
{% endcall %}
