{# Moves a tile's elements to their places by one digit, keeping the order of equal ones. `ends` has the running sums of
   the counts, so it tells where the tile's elements of each digit end in the row. #}
{% include "kernels/sort/keys.cl" %}
#define STORE_POSITION(at, position) \
  if (is_last) ((__global long*)WRITABLE(target_positions))[at] = (position); \
  else target_positions[at] = (position)

{% if device.is_gpu %}
{% include "kernels/group_sum.cl" %}
#define HELD {{ held }}
#define SLOT(j) ((j) * GROUP + item)
#define IS_INSIDE(j) ((j) * GROUP < size - item)
#define OWN(tensor, j) (tensor + start + item)[(j) * GROUP]  // in this form, one address serves them all

// The tile is sorted as tags, and the elements follow, so that neighbouring work-items write neighbouring places.
#define TAG(digit, slot) ((digit) << 16 | (slot))  // a slot has 12 bits
#define TAG_DIGIT(tag) ((tag) >> 16)
#define TAG_SLOT(tag) ((tag) & 0xffff)

// Each work-item has a column of 16-bit counters, for the values of half a digit. Values 0 to 7 are the low halves of
// eight words, and 8 to 15 the high halves. A ninth row of zeros makes the stride odd when the table is scanned.
#define COUNTER_ROWS 9
#define COUNTER(tag) counters[((tag) >> low_bit & 7) * GROUP + item]
#define COUNTER_SHIFT(tag) (((tag) >> low_bit & 8) * 2)

#define FOLLOW_TAGS(words) \
  BARRIER(); \
  EACH(j, HELD) exchange[SLOT(j)] = words[j]; \
  BARRIER(); \
  EACH(j, HELD) words[j] = exchange[TAG_SLOT(tags[j])]
{% endif %}

{% call kernel() %}
  index_t row = get_group_id(0);
  const index_t number = DIVMOD(row, tiles);
  const index_t start = row * length + number * tile;
  const int size = MIN(tile, length - number * tile);
  const index_t first_end = row * DIGITS * tiles.value + number;
{% if device.is_gpu %}
  __local uint exchange[GROUP * HELD], counters[GROUP * COUNTER_ROWS], sum_words[GROUP_SUM_WORDS];
  __local int offsets[DIGITS];
  const int item = get_local_id(0);
  EACH_OWN(digit, DIGITS) offsets[digit] = ends[first_end + digit * tiles.value];

  uint tags[HELD], lows[HELD]{{ ", highs[HELD]" if dtype.itemsize == 8 }};
  EACH(j, HELD) {
    const key_t bits = IS_INSIDE(j) ? OWN(source, j) : 0;
    lows[j] = bits;
    {% if dtype.itemsize == 8 %}
    highs[j] = bits >> 32;
    {% endif %}
    tags[j] = TAG(IS_INSIDE(j) ? DIGIT(KEY(bits), shift) : DIGITS - 1, SLOT(j));  // the padding stays last
  }
  EACH(j, HELD) exchange[SLOT(j)] = tags[j];
  BARRIER();

  EACH(round, 2) {
    const int low_bit = 16 + 4 * round;
    EACH(k, COUNTER_ROWS) counters[k * GROUP + item] = 0;
    EACH(j, HELD) {
      const uint tag = exchange[item * HELD + j];
      const uint seen = COUNTER(tag);
      COUNTER(tag) = seen + (1 << COUNTER_SHIFT(tag));
      // Its rank among the work-item's own equals goes above the slot. A compiler would see through an `|`, and then
      // keep every counter's address in a register.
      tags[j] = tag + ((seen >> COUNTER_SHIFT(tag) & 0xffff) << 12);
    }
    BARRIER();
    uint own = 0;
    EACH(k, COUNTER_ROWS) own += counters[item * COUNTER_ROWS + k];
    const uint2 sums = group_sums(sum_words, item, own);
    uint before = sums.x + (sums.y << 16);  // the high halves follow all the low ones
    EACH(k, COUNTER_ROWS) {
      const uint counted = counters[item * COUNTER_ROWS + k];
      counters[item * COUNTER_ROWS + k] = before;
      before += counted;
    }
    BARRIER();
    EACH(j, HELD) {
      const uint tag = tags[j] & ~0xf000;
      exchange[(COUNTER(tag) >> COUNTER_SHIFT(tag) & 0xffff) + (tags[j] >> 12 & 15)] = tag;
    }
    BARRIER();
  }

  {% if target_positions %}
  uint positions[HELD];
  EACH(j, HELD) positions[j] = shift && IS_INSIDE(j) ? OWN(source_positions, j) : number * tile + SLOT(j);
  {% endif %}
  // The last tag of each digit turns the digit's end into the distance from a slot to its place.
  EACH(j, HELD) {
    tags[j] = exchange[SLOT(j)];
    const int next = SLOT(j) + 1;
    if (next == size || (next < size && TAG_DIGIT(exchange[next]) != TAG_DIGIT(tags[j]))) {
      offsets[TAG_DIGIT(tags[j])] -= next;
    }
  }
  FOLLOW_TAGS(lows);
  {% if dtype.itemsize == 8 %}
  FOLLOW_TAGS(highs);
  {% endif %}
  {% if target_positions %}
  FOLLOW_TAGS(positions);
  {% endif %}
  EACH(j, HELD) {
    if (IS_INSIDE(j)) {
      const index_t at = row * length + (offsets[TAG_DIGIT(tags[j])] + SLOT(j));
      target[at] = {{ "(ulong)highs[j] << 32 | " if dtype.itemsize == 8 }}lows[j];
      {% if target_positions %}
      STORE_POSITION(at, positions[j]);
      {% endif %}
    }
  }

{% else %}
  int places[DIGITS];
  for (int digit = 0; digit < DIGITS; digit++) {
    places[digit] = digit || number ? ends[first_end + digit * tiles.value - 1] : 0;
  }
  for (int first = 0; first < size; first += 64) {
    const int some = MIN(64, size - first);
    uint digits[64];  // apart from the moving, so that it is vectorised
    for (int j = 0; j < some; j++) digits[j] = DIGIT(KEY(source[start + first + j]), shift);
    for (int j = 0; j < some; j++) {
      const index_t at = row * length + places[digits[j]]++;
      target[at] = source[start + first + j];
      {% if target_positions %}
      STORE_POSITION(at, shift ? source_positions[start + first + j] : number * tile + first + j);
      {% endif %}
    }
  }
{% endif %}
{% endcall %}
