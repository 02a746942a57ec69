{# Flags a tile's elements that differ from the one before, and counts them as compaction.cl does. #}
{% include "kernels/group_sum.cl" %}
#define TILE {{ tile }}
#define BATCH 8

{% call kernel() %}
  const int item = get_local_id(0);
  const index_t group = get_group_id(0), start = group * TILE, end = MIN(count, start + TILE);
  uint selected = 0;
{% if device.is_gpu %}
  for (index_t first = start + item; first < end; first += BATCH * GROUP) {
    items_t own[BATCH], before[BATCH];
    EACH(j, BATCH) {
      const index_t at = MIN(first + j * GROUP, end - 1);
      own[j] = LOAD(items, at), before[j] = LOAD(items, MAX(at - 1, 0));
    }
    EACH(j, BATCH) {
      const index_t at = first + j * GROUP;
      if (at < end) selected += flags[at] = at == 0 || own[j] != before[j];
    }
  }
  __local uint sum_words[GROUP_SUM_WORDS];
  selected = group_sums(sum_words, item, selected).y;
{% else %}
  if (start == 0) selected = flags[0] = 1;
  for (long at = MAX(start, 1); at < end; at++) selected += flags[at] = LOAD(items, at) != LOAD(items, at - 1);
{% endif %}
  if (item == 0) counts[group] = selected;
{% endcall %}
