{# Counts a tile's digits into `counts`, which is [rows, DIGITS, tiles]: the order that the scatter gives them. #}
{% include "kernels/sort/keys.cl" %}
#define GROUP {{ local_size[0] }}
#define COPIES 4  // of each counter, since neighbours often have the same digit

{% call kernel() %}
  index_t row = get_group_id(0);
  const index_t number = DIVMOD(row, tiles);
  const index_t start = row * length + number * tile;
  const int size = MIN(tile, length - number * tile);
  const int item = get_local_id(0);
  {{ "__local " if device.is_gpu }}uint counters[DIGITS * COPIES];
  EACH_OWN(i, DIGITS * COPIES) counters[i] = 0;
{% if device.is_gpu %}
  key_t held[{{ held }}];
  EACH(j, {{ held }}) held[j] = j * GROUP + item < size ? (source + start + item)[j * GROUP] : 0;
  BARRIER();
  EACH(j, {{ held }}) {
    if (j * GROUP + item < size) atomic_inc(counters + DIGIT(KEY(held[j]), shift) * COPIES + item % COPIES);
  }
  BARRIER();
{% else %}
  for (int first = 0; first < size; first += 64) {
    const int some = MIN(64, size - first);
    uint slots[64];  // apart from the counting, so that it is vectorised
    for (int j = 0; j < some; j++) slots[j] = DIGIT(KEY(source[start + first + j]), shift) * COPIES + (uint)j % COPIES;
    for (int j = 0; j < some; j++) counters[slots[j]]++;
  }
{% endif %}
  EACH_OWN(digit, DIGITS) {
    uint sum = 0;
    UNROLL for (int copy = 0; copy < COPIES; copy++) sum += counters[digit * COPIES + copy];
    counts[(row * DIGITS + digit) * tiles.value + number] = sum;
  }
{% endcall %}
