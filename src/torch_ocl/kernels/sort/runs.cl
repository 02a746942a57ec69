{# Sorts each run of 2^`levels` elements. The first `keep` entries of each go to `target`, to be merged. Where a run is
   a whole row, there is no target, and the results are written. #}
{% include "kernels/sort/keys.cl" %}
{% include "kernels/sort/entries.cl" %}

{% macro store(place, entry) %}
  {% if target %}
  if ({{ place }} < keep) ROW(target, row)[start + {{ place }}] = {{ entry }};
  {% else %}
  const index_t column = {{ place }} - FIRST_KEPT(row);
  if (column >= 0 && column < keep) STORE_RESULT(row, column, {{ entry }})
  {% endif %}
{% endmacro %}

{% if device.is_gpu %}
#define GROUP {{ local_size[0] }}
#define STEPS {{ steps }}
#define HELD (1 << STEPS)
#define PADDED(slot) ((slot) + ((slot) >> 4))

{# The tile's runs lie one after another. Declares where a work-item's slot number `j` is. #}
{% macro locate() %}
    const int slot = j * GROUP + item, place = slot & ((1 << levels) - 1);
    index_t row = (index_t)get_group_id(0) * (GROUP * HELD >> levels) + (slot >> levels);
    const index_t start = DIVMOD(row, runs_in_row) << levels;
    const bool is_inside = row < rows && start + place < length;
{% endmacro %}

{% call kernel() %}
  __local entry_t tile[PADDED(GROUP * HELD)];
  const int item = get_local_id(0);
  EACH(j, HELD) {
    {{ locate() }}
    entry_t entry = LAST_ENTRY;
    if (is_inside) entry = ENTRY(KEY(values[row * length + start + place]), start + place);
    tile[PADDED(slot)] = entry;
  }
  BARRIER();

  // A bitonic network. A level has a step for each bit of a slot below `level`, from the highest down. A work-item
  // takes the entries whose slots differ in STEPS neighbouring bits, and makes those bits' steps in its registers.
  for (int level = 1, top = 1, goes_on = 1; goes_on; goes_on = level <= levels) {
    const int low = MAX(top - STEPS, 0);
    const int first = (item >> low << (low + STEPS)) | (item & ((1 << low) - 1));
    const int turn = level < levels ? 1 << level : 0;  // slots with this bit go downwards
    entry_t held[HELD];
    EACH(j, HELD) held[j] = tile[PADDED(first + (j << low))];
    EACH(step, STEPS) {
      const int bit = STEPS - 1 - step;
      if (low + bit < top) EACH(pair, HELD / 2) {
        const int j = (pair >> bit << (bit + 1)) | (pair & ((1 << bit) - 1));
        const entry_t x = held[j], y = held[j + (1 << bit)];
        const bool swaps = PRECEDES(y, x) != (((first + (j << low)) & turn) != 0);
        held[j] = swaps ? y : x;
        held[j + (1 << bit)] = swaps ? x : y;
      }
    }
    EACH(j, HELD) tile[PADDED(first + (j << low))] = held[j];
    level += low == 0;
    top = low ? low : level;
    BARRIER();
  }

  EACH(j, HELD) {
    {{ locate() }}
    if (is_inside) {
      const entry_t entry = tile[PADDED(slot)];
      {{ store("place", "entry") }}
    }
  }
{% endcall %}

{% else %}
{% call kernel_for_each("row_and_run") %}
  index_t row = row_and_run;
  const index_t start = DIVMOD(row, runs_in_row) << levels;
  const int size = MIN(length - start, 1 << levels);
  key_t keys[{{ longest_run }}];
  for (int j = 0; j < size; j++) keys[j] = KEY(values[row * length + start + j]);
  for (int j = size; j < ((size + 7) & -8); j++) keys[j] = ONES;

  // An element's place is the number of those that precede it. A true comparison of vectors gives -1.
  {% set word = "long" if dtype.itemsize == 8 else "int" %}
  for (int j = 0; j < size; j++) {
    {{ word }}8 counts = 0, others = ({{ word }}8)(0, 1, 2, 3, 4, 5, 6, 7);
    for (int k = 0; k < size; k += 8, others += 8) {
      const u{{ word }}8 some = (u{{ word }}8)(
          keys[k], keys[k + 1], keys[k + 2], keys[k + 3], keys[k + 4], keys[k + 5], keys[k + 6], keys[k + 7]);
      counts -= (some < keys[j]) | ((some == keys[j]) & (others < j));
    }
    const {{ word }}4 halves = counts.lo + counts.hi;
    const int place = halves.s0 + halves.s1 + halves.s2 + halves.s3;
    const entry_t entry = ENTRY(keys[j], start + j);
    {{ store("place", "entry") }}
  }
{% endcall %}
{% endif %}
