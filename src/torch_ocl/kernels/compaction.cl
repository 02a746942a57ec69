{# Lists a tile's selected elements, and then acts on each `element` with its `number` among all that are selected.
   Only the first `limit` numbers have a place.

     count         only writes how many there are
     coordinates   writes the element's coordinates in `sizes` to that row of `out`
     pack          copies the element of `source`, which has `sizes` and `source_strides`, to out[number * step]
     unpack        copies source[number] to the element of `out`, and raises `failure` beyond the limit #}
{% from "kernels/strided.cl" import locate %}
{% include "kernels/group_sum.cl" %}
#define TILE {{ tile }}
{% if device.is_gpu %}
#define PADDED(i) ((i) + ((i) >> 5) * 2)
{% else %}
#define PADDED(i) (i)
{% endif %}

// A bit for each of 16 bytes that is not zero. The product gathers the four bits of a word.
INLINE uint bits_of(const uint4 words) {
  const uint4 ones = (((words & 0x7f7f7f7fu) + 0x7f7f7f7fu) | words) >> 7 & 0x01010101u;
  const uint4 fours = ones * 0x01020408u >> 24;
  return fours.x | fours.y << 4 | fours.z << 8 | fours.w << 12;
}

// A bit for each of the next 32 flags, of which `left` exist.
INLINE uint word_of(__global const uchar* const flags, const index_t at, const index_t left, const int is_aligned) {
  if (is_aligned && left >= 32) {
    return bits_of(READ(4, uint, flags + at)) | bits_of(READ(4, uint, flags + at + 16)) << 16;
  }
  uint word = 0;
  for (int j = 0; j < MIN(left, 32); j++) word |= (uint)(flags[at + j] != 0) << j;
  return word;
}
#define WORD(slot) word_of(flags, start + (slot), count - start - (slot), is_aligned)

{% call kernel() %}
  const int item = get_local_id(0);
  const index_t group = get_group_id(0), start = group * TILE;
{% if device.is_gpu %}
  __local uint sum_words[GROUP_SUM_WORDS];
  const uint word = WORD(item * 32);
  const uint2 sums = group_sums(sum_words, item, popcount(word));
  const int selected = sums.y;
  {% if action != "count" %}
  __local ushort slots[PADDED(TILE)];
  int listed = sums.x;
  EACH(j, 32) {
    if (word >> j & 1) slots[PADDED(listed)] = item * 32 + j;
    listed += word >> j & 1;
  }
  BARRIER();
  {% endif %}
{% elif action == "count" %}
  int selected = 0;
  for (index_t at = start; at < MIN(count, start + TILE); at++) selected += flags[at] != 0;
{% else %}
  ushort slots[TILE];
  int selected = 0;
  for (int slot = 0; slot < MIN(TILE, count - start); slot += 32) {
    const uint word = WORD(slot);
    if (word) UNROLL for (int j = 0; j < 32; j++) {
      slots[selected] = slot + j;
      selected += word >> j & 1;
    }
  }
{% endif %}

{% if action == "count" %}
  if (item == 0) out[group] = selected;
{% else %}
  const index_t first = group ? ends[group - 1] : 0;
  const int placed = MIN(selected, MAX(limit - first, 0));
  {% if action == "unpack" %}
  if (item == 0 && placed < selected) RAISE(failure);
  {% endif %}
  for (int i = item; i < placed; i += GROUP) {
    const index_t element = start + slots[PADDED(i)], number = first + i;
  {% if action == "coordinates" %}
    index_t rest = element;
    UNROLL for (int dim = {{ sizes.length - 1 }}; dim > 0; dim--) {
      out[number * strides[0] + dim * strides[1]] = DIVMOD(rest, sizes[dim]);
    }
    out[number * strides[0]] = rest;
  {% elif action == "pack" and sizes %}
    {{ locate("element", sizes.length, ["source"]) }}
    out[number * step] = source[source_at];
  {% elif action == "pack" %}
    out[number * step] = source[element];
  {% else %}
    out[element] = source[number];
  {% endif %}
  }
{% endif %}
{% endcall %}
