{# One work-group walks the boxes from the best, 32 at a time. Each work-item settles those 32 for itself, and then
   applies the survivors' rows to its share of the later words. #}
{% call kernel() %}
  for (index_t row = 0; row < rows; row += 32) {
    const index_t word = (first + row) >> 5;
    const int boxes = min((index_t)32, rows - row);
    uint removed = suppressed[word];
    for (int box = 0; box < boxes; box++) {
      const uint mask = overlaps[(row + box) * words + word];
      removed |= removed >> box & 1 ? 0 : mask;
    }
    for (int box = get_local_id(0); box < boxes; box += {{ local_size[0] }}) {
      is_kept[first + row + box] = ~removed >> box & 1;
    }
    for (index_t later = word + 1 + get_local_id(0); later < words; later += {{ local_size[0] }}) {
      uint mask = 0;
      for (int box = 0; box < boxes; box++) mask |= removed >> box & 1 ? 0 : overlaps[(row + box) * words + later];
      suppressed[later] |= mask;
    }
    {% if local_size[0] > 1 %}
    barrier(CLK_GLOBAL_MEM_FENCE);
    {% endif %}
  }
{% endcall %}
