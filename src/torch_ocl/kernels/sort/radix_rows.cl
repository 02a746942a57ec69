{# A CPU's work-item makes all the passes over a row, while that is in its cache. It skips digits that never differ. #}
{% include "kernels/sort/keys.cl" %}
#define BLOCK 64  // digits that are found apart from their use, so that the loop is vectorised
#define EACH_BLOCK(first, some) for (int first = 0, some; (some = MIN(BLOCK, length - first)) > 0; first += some)

{% call kernel() %}
  const index_t item = get_group_id(0);
  for (index_t row = item; row < rows; row += get_num_groups(0)) {
    __global const values_stored* source = values + row * length;
    key_t differences = 0;
    for (int i = 0; i < length; i++) differences |= KEY(source[i]) ^ KEY(source[0]);

    // The work-item's two spare rows take turns.
    index_t from = (2 * item + 1) * length, to = 2 * item * length;
    {% if positions %}
    for (int i = 0; i < length; i++) columns[from + i] = i;
    {% endif %}
    for (int shift = 0; shift < KEY_BITS; shift += 8) {
      if (!DIGIT(differences, shift)) continue;
      uint places[DIGITS], digits[BLOCK];
      for (int digit = 0; digit < DIGITS; digit++) places[digit] = 0;
      EACH_BLOCK(first, some) {
        for (int j = 0; j < some; j++) digits[j] = DIGIT(KEY(source[first + j]), shift);
        for (int j = 0; j < some; j++) places[digits[j]]++;
      }
      for (uint digit = 0, before = 0; digit < DIGITS; digit++) {
        const uint counted = places[digit];
        places[digit] = before;
        before += counted;
      }
      EACH_BLOCK(first, some) {
        for (int j = 0; j < some; j++) digits[j] = DIGIT(KEY(source[first + j]), shift);
        for (int j = 0; j < some; j++) {
          const index_t at = to + places[digits[j]]++;
          spares[at] = source[first + j];
          {% if positions %}
          columns[at] = columns[from + first + j];
          {% endif %}
        }
      }
      const index_t vacated = from;
      source = spares + to, from = to, to = vacated;
    }

    for (int i = 0; i < length; i++) sorted[row * length + i] = source[i];
    {% if positions %}
    for (int i = 0; i < length; i++) positions[row * length + i] = columns[from + i];
    {% endif %}
  }
{% endcall %}
