{# A work-item collects a row's candidates, in order. Whenever they fill its `capacity`, it drops all beyond the wanted
   rank, and from then on takes only keys below the last one's. So a small rank costs about one reading of the row. #}
{% include "kernels/sort/keys.cl" %}
#define BLOCK {{ block }}

// The key at `*rank`, by quickselect. `*rank` becomes the rank among its equals.
INLINE key_t key_at(__global const key_t* keys, __global key_t* const spares, int count, int* const rank) {
  for (uint random = count;; keys = spares) {
    // The median of three. Pseudo-random places keep a patterned row from being slow.
    key_t three[3];
    UNROLL for (int i = 0; i < 3; i++) {
      random = random * 1664525 + 1013904223;
      three[i] = keys[(ulong)random * count >> 32];
    }
    const key_t pivot = MAX(MIN(three[0], three[1]), MIN(MAX(three[0], three[1]), three[2]));
    int less = 0, equal = 0;
    for (int i = 0; i < count; i++) less += keys[i] < pivot, equal += keys[i] == pivot;
    if (*rank >= less && *rank < less + equal) {
      *rank -= less;
      return pivot;
    }
    const key_t flip = *rank < less ? 0 : ONES;
    if (flip) *rank -= less + equal;
    int kept = 0;
    for (int i = 0; i < count; i++) {
      const key_t key = keys[i];
      spares[kept] = key;
      kept += (key ^ flip) < (pivot ^ flip);
    }
    count = kept;
  }
}

{% call kernel() %}
  const index_t item = get_group_id(0);
  __global key_t* const keys = all_keys + item * capacity;
  __global int* const columns = all_columns + item * capacity;
  for (index_t row = item; row < rows; row += get_num_groups(0)) {
    __global const values_stored* const own = values + row * length;
    int count = capacity, column = capacity;
    for (int i = 0; i < count; i++) keys[i] = KEY(own[i]), columns[i] = i;

    for (;;) {
      int last_equal = {{ "ranks[row]" if ranks else "rank" }};
      const key_t threshold = key_at(keys, all_spares + item * capacity, count, &last_equal);
      int kept = 0;
      if (keep == 1 && column == length) {
        while (keys[kept] != threshold || last_equal--) kept++;
        columns[0] = columns[kept];
        break;
      }
      for (int i = 0; i < count; i++) {
        const key_t key = keys[i];
        keys[kept] = key, columns[kept] = columns[i];
        kept += (key < threshold) | ((key == threshold) & (last_equal >= 0));
        last_equal -= key == threshold;
      }
      count = kept;
      if (column == length) break;

      while (column < length && count + BLOCK <= capacity) {
        const int some = MIN(BLOCK, length - column);
        int passes = some < BLOCK;
        if (!passes) for (int i = 0; i < BLOCK; i++) passes |= KEY(own[column + i]) < threshold;
        if (passes) for (int i = column; i < column + some; i++) {
          const key_t key = KEY(own[i]);
          keys[count] = key, columns[count] = i;
          count += key < threshold;
        }
        column += some;
      }
    }
    for (int i = 0; i < keep; i++) chosen[row * keep + i] = own[columns[i]], positions[row * keep + i] = columns[i];
  }
{% endcall %}
