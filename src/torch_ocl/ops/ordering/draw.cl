{# Draws a category by a binary search of its row's running sums. #}
{% include "kernels/philox.cl" %}
{% call kernel_for_each("sample") %}
  const index_t start = DIVIDE(sample, samples) * categories;
  const sums_t total = sums[start + categories - 1];
  if (!(total > 0) || isinf(total)) RAISE(failure);
  const sums_t target = philox_uniform(philox_words(random, sample, 0).x) * total;
  index_t category = 0;
  for (index_t last = categories - 1; category < last;) {
    const index_t middle = (category + last) >> 1;
    if (sums[start + middle] > target) last = middle;
    else category = middle + 1;
  }
  // Rounding can make the sums rise at a category that has no weight.
  while (category > 0 && weights[start + category] == 0) category--;
  out[sample] = category;
{% endcall %}
