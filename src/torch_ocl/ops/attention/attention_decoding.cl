{# The forward pass for a few queries: one work-group for each, in one launch.

   For each TILE of keys, the items first share out the keys to score them. Then they form teams, each of which adds
   up some of the values under a running peak of its own. The teams meet once, at the end. #}
#define HEAD {{ head }}
#define ITEMS {{ local_size[0] }}
#define TILE {{ [local_size[0], 64] | max }}
#define RUN {{ 4 if device.is_gpu else 8 }}
#define MEMBERS (HEAD / RUN < ITEMS ? HEAD / RUN : ITEMS)
#define TEAMS (ITEMS / MEMBERS)
#define RUNS (HEAD / RUN / MEMBERS)
#define ROW(tensor, head, row) (batch * tensor##_strides[0] + (head) * tensor##_strides[1] + (row) * tensor##_strides[2])
#define EACH_RUN(i, dim, width) \
  UNROLL for (int i = 0, dim = member * RUN; i < RUNS; i++, dim += MEMBERS * RUN) if (dim < (width))
typedef VECTOR(float, RUN) run_t;

INLINE float sum_of(const run_t run) {
  const float4 quad = {{ "run" if device.is_gpu else "run.lo + run.hi" }};
  return (quad.x + quad.y) + (quad.z + quad.w);
}

INLINE float base_of(const float peak) { return peak == -INFINITY ? 0 : peak; }

{% call kernel() %}
  __local run_t own_query[HEAD / RUN], team_sums[TEAMS][HEAD / RUN];
  __local float logits[TILE], team_peaks[TEAMS], team_totals[TEAMS];
  const int item = get_local_id(0), member = item % MEMBERS, team = item / MEMBERS;
  index_t batch = get_group_id(0);
  const index_t row = DIVMOD(batch, queries);
  const index_t head = DIVMOD(batch, heads), key_head = DIVIDE(head, sharing);
  const index_t end = {{ "min(keys, row + 1)" if is_causal else "keys" }};

  for (int i = item; i * RUN < query_width; i += ITEMS) own_query[i] = LOADN(RUN, query, ROW(query, head, row) + i * RUN);
  run_t sums[RUNS];
  UNROLL for (int i = 0; i < RUNS; i++) sums[i] = 0;
  float peak = -INFINITY, total = 0;

  for (index_t tile = 0; tile < end; tile += TILE) {
    const int count = min(end - tile, (index_t)TILE);
    BARRIER();
    for (int k = item; k < count; k += ITEMS) {
      run_t products = 0;
      _Pragma("unroll 8") for (int i = 0; i < query_width / RUN; i++) {
        products += own_query[i] * LOADN(RUN, key, ROW(key, key_head, tile + k) + i * RUN);
      }
      logits[k] = sum_of(products) * scale{{ " + LOAD(bias, ROW(bias, head, row) + tile + k)" if bias }};
    }
    BARRIER();
    float new_peak = peak;
    for (int k = team; k < count; k += TEAMS) new_peak = fmax(new_peak, logits[k]);
    const float decay = exp(peak - base_of(new_peak));
    peak = new_peak;
    total *= decay;
    UNROLL for (int i = 0; i < RUNS; i++) sums[i] *= decay;
    _Pragma("unroll 4") for (int k = team; k < count; k += TEAMS) {
      const float weight = exp(logits[k] - base_of(peak));
      total += weight;
      EACH_RUN(i, dim, value_width) sums[i] += weight * LOADN(RUN, value, ROW(value, key_head, tile + k) + dim);
    }
  }

  EACH_RUN(i, dim, value_width) team_sums[team][dim / RUN] = sums[i];
  if (member == 0) {
    team_peaks[team] = peak;
    team_totals[team] = total;
  }
  BARRIER();
  if (team == 0) {
    for (int other = 0; other < TEAMS; other++) peak = fmax(peak, team_peaks[other]);
    const float base = base_of(peak);
    total = 0;
    UNROLL for (int i = 0; i < RUNS; i++) sums[i] = 0;
    for (int other = 0; other < TEAMS; other++) {
      const float decay = exp(team_peaks[other] - base);
      total += decay * team_totals[other];
      EACH_RUN(i, dim, value_width) sums[i] += decay * team_sums[other][dim / RUN];
    }
    EACH_RUN(i, dim, value_width) STOREN(RUN, out, ROW(out, head, row) + dim, sums[i] * (total == 0 ? 0 : 1 / total));
    const float log_total = total == 0 ? 0 : log(total);
    if (member == 0) {
      logsumexp[get_group_id(0)] = base + log_total;
      {% if remainder %}
      remainder[get_group_id(0)] = (base - (base + log_total) + log_total) * M_LOG2E_F;
      {% endif %}
    }
  }
{% endcall %}
