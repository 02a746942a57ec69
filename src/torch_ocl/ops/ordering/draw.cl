{# Draws a category by a binary search of its row's running sums, which are whole numbers. #}
{% include "kernels/philox.cl" %}
{% call kernel_for_each("sample") %}
  const index_t start = DIVIDE(sample, samples) * categories;
  const long total = sums[start + categories - 1];
  if (total <= 0) RAISE(failure);
  const uint4 words = philox_words(random, sample, 0);
  const long target = mul_hi(upsample(words.x, words.y), (ulong)total);
  index_t category = 0;
  for (index_t last = categories - 1; category < last;) {
    const index_t middle = (category + last) >> 1;
    if (sums[start + middle] > target) last = middle;
    else category = middle + 1;
  }
  out[sample] = category;
{% endcall %}
