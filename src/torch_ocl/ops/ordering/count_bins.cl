{# Adds the bins that `span` elements have chosen to `out`. Where there are at most `local_bins`, the work-group first
   counts by itself. Otherwise a CPU has only one work-item. #}
{% from "kernels/atomic.cl" import atomic_sum %}
#define GROUP {{ local_size[0] }}
#define HELD {{ 8 if device.is_gpu else 1 }}

{% call kernel() %}
  const int item = get_local_id(0);
  const index_t start = (index_t)get_group_id(0) * span, end = MIN(count, start + span);
  {% if local_bins %}
  __local uint counters[{{ local_bins }}];
  for (int bin = item; bin < bins; bin += GROUP) counters[bin] = 0;
  BARRIER();
  {% endif %}
  for (index_t first = start + item; first < end; first += GROUP * HELD) {
    long held[HELD];
    UNROLL for (int j = 0; j < HELD; j++) held[j] = first + j * GROUP < end ? (long)chosen[first + j * GROUP] : -1;
    UNROLL for (int j = 0; j < HELD; j++) {
      if (held[j] < 0 || held[j] >= bins) continue;
      const index_t bin = held[j];
      {% if not device.is_gpu %}
      {{ "counters" if local_bins else "out" }}[bin]++;
      {% elif local_bins %}
      atomic_inc(counters + bin);
      {% else %}
      const long b = 1;
      {{ atomic_sum("out + bin", "long") }}
      {% endif %}
    }
  }
  {% if local_bins %}
  BARRIER();
  for (int bin = item; bin < bins; bin += GROUP) {
    const long b = counters[bin];
    if (b) {{ atomic_sum("out + bin", "long") }}
  }
  {% endif %}
{% endcall %}
