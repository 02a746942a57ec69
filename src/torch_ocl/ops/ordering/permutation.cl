{# Without `out`, draws a key for each element, and its `leading` bits. With it, `leading` is sorted, and each element
   finds its place among the few that have the same. #}
{% include "kernels/philox.cl" %}
{% call kernel_for_each("item") %}
{% if out %}
  const index_t position = positions[item];
  #define KEY(at) keys[(index_t)positions[at]]
  index_t place = item;
  for (index_t at = item - 1; at >= 0 && leading[at] == leading[item]; at--) place -= KEY(at) > keys[position];
  for (index_t at = item + 1; at < count && leading[at] == leading[item]; at++) place += KEY(at) < keys[position];
  out[place] = position;
{% else %}
  const uint4 words = philox_words(random, item, 0);
  const ulong key = upsample(words.x ^ 0x80000000u, words.y);  // it orders as a signed number would
  keys[item] = key;
  leading[item] = key >> shift;
{% endif %}
{% endcall %}
