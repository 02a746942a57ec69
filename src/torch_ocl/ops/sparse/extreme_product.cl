{# The largest or smallest term of a row of CSR times dense, and its entry. As on the CPU, the first of equal terms
   wins, or else the last NaN. An empty row gives 0, and `entries` stands for no entry. #}
{% include "ops/sparse/row_of_entry.cl" %}

{% call kernel_for_each("place") %}
  index_t row = place;
  const index_t feature = DIVMOD(row, length);
  const long start = starts[row], end = starts[row + 1];
  const bool is_sound = is_sound_row(start, end, row, rows, entries);
  if (!is_sound) RAISE(bad_starts);
  dense_t best = start == end ? 0 : {{ "-" if is_largest }}INFINITY;
  index_t best_entry = entries;
  for (index_t entry = start; is_sound && entry < end; entry++) {
    const long column = columns[entry];
    if (column < 0 || column >= depth) {
      RAISE(bad_index);
      break;
    }
    const dense_t term = LOAD(values, entry) * LOAD(dense, (index_t)column * length.value + feature);
    if (term {{ ">" if is_largest else "<" }} best || isnan(term)) {
      best = term;
      best_entry = entry;
    }
  }
  STORE(out, place, best);
  STORE(chosen, place, best_entry);
{% endcall %}
