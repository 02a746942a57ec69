{# A radix selection. It learns the wanted key from its highest digit down.

     count   settles one more digit by the last histogram, and counts the next digit of the keys that still match
     tally   settles the last digit, and counts each tile's keys that are less than the wanted one, and equal to it
     write   has the running sums of those tallies, so each element knows whether it is kept, and where

   A row's state after each digit is the key so far, and the wanted element's rank among those that match it. #}
{% include "kernels/sort/keys.cl" %}
{% include "kernels/group_sum.cl" %}
#define HELD {{ held }}
#define PASSES (KEY_BITS / 8)
#define OWN_DIGITS (DIGITS / GROUP)
#define COPIES 4  // of each counter, since neighbours often have the same digit
#define HISTOGRAM(pass) (histograms + (row * PASSES + (pass)) * DIGITS)
#define STATE(pass) (states + (row * PASSES + (pass)) * 2)
#define TALLY(kind, tile) tallies[(row * 2 + (kind)) * parts.value + (tile)]
// Both tallies of an element, in one word.
#define LESS_AND_EQUAL(key) ((key) < wanted ? 1 : (key) == wanted ? 1 << 16 : 0)

{% call kernel() %}
  __local uint sum_words[GROUP_SUM_WORDS];
  const int item = get_local_id(0);
  index_t row = get_group_id(0);
  const index_t part = DIVMOD(row, parts);
  const index_t start = row * length + part * span;
  const index_t size = MIN(span, length - part * span);

{% if step != "write" %}
  __local key_t settled;
  const key_t earlier = known > 1 ? STATE(known - 2)[0] : 0;
  const uint wanted_rank = known > 1 ? STATE(known - 2)[1] : {{ "ranks[row]" if ranks else "rank" }};
  uint counted[OWN_DIGITS], own = 0;
  EACH(k, OWN_DIGITS) own += counted[k] = known ? HISTOGRAM(known - 1)[item * OWN_DIGITS + k] : 0;
  uint before = group_sums(sum_words, item, own).x;
  EACH(k, OWN_DIGITS) {
    if (before <= wanted_rank && wanted_rank < before + counted[k]) {
      const key_t key = earlier | (key_t)(item * OWN_DIGITS + k) << (KEY_BITS - 8 * known);
      settled = key;
      if (part == 0) STATE(known - 1)[0] = key, STATE(known - 1)[1] = wanted_rank - before;
    }
    before += counted[k];
  }
{% endif %}

{% if step == "count" %}
  __local uint counters[DIGITS * COPIES];
  EACH_OWN(i, DIGITS * COPIES) counters[i] = 0;
  BARRIER();
  const key_t wanted = known ? settled : 0;
  const int shift = KEY_BITS - 8 - 8 * known;
  for (index_t first = item; first < size; first += GROUP * HELD) {
    key_t held[HELD];
    EACH(j, HELD) held[j] = j * GROUP < size - first ? values[start + first + j * GROUP] : 0;
    EACH(j, HELD) {
      const key_t key = KEY(held[j]);
      if (j * GROUP < size - first && (key ^ wanted) >> shift < DIGITS) {
        atomic_inc(counters + DIGIT(key, shift) * COPIES + item % COPIES);
      }
    }
  }
  BARRIER();
  EACH_OWN(digit, DIGITS) {
    uint sum = 0;
    UNROLL for (int copy = 0; copy < COPIES; copy++) sum += counters[digit * COPIES + copy];
    if (sum) atomic_add(HISTOGRAM(known) + digit, sum);
  }

{% elif step == "tally" %}
  key_t held[HELD];
  EACH(j, HELD) held[j] = j * GROUP + item < size ? values[start + j * GROUP + item] : 0;
  BARRIER();
  const key_t wanted = settled;
  uint both = 0;
  EACH(j, HELD) both += j * GROUP + item < size ? LESS_AND_EQUAL(KEY(held[j])) : 0;
  both = group_sums(sum_words, item, both).y;
  if (item == 0) TALLY(0, part) = both & 0xffff, TALLY(1, part) = both >> 16;

{% else %}
  const key_t wanted = STATE(PASSES - 1)[0];
  const int last_equal = STATE(PASSES - 1)[1];
  int less = part ? TALLY(0, part - 1) : 0, equal = part ? TALLY(1, part - 1) : 0;
  const bool has_equals = equal <= last_equal && TALLY(1, part) > (keep > 1 ? equal : last_equal);
  const int read = has_equals || (keep > 1 && TALLY(0, part) > less) ? size : 0;  // most tiles keep nothing

  key_t held[HELD];
  uint both = 0;
  EACH(j, HELD) held[j] = item * HELD + j < read ? values[start + item * HELD + j] : 0;
  EACH(j, HELD) both += item * HELD + j < read ? LESS_AND_EQUAL(KEY(held[j])) : 0;
  both = group_sums(sum_words, item, both).x;
  less += both & 0xffff;
  equal += both >> 16;
  EACH(j, HELD) {
    const key_t key = KEY(held[j]);
    const bool is_wanted = key == wanted && equal == last_equal;
    const bool is_earlier = key < wanted || (key == wanted && equal < last_equal);
    if (item * HELD + j < read && (is_wanted || (is_earlier && keep > 1))) {
      const index_t at = row * keep + (keep > 1 ? less + MIN(equal, last_equal + 1) : 0);
      chosen[at] = held[j];
      positions[at] = part * span + item * HELD + j;
    }
    less += key < wanted;
    equal += key == wanted;
  }
{% endif %}
{% endcall %}
