{# An odd random word for each query and each key. #}
{% include "kernels/philox.cl" %}
{% call kernel_for_each("row") %}
  const uint4 words = philox_words(generator, row, 0);
  if (row < query_count) query_draws[row] = words.x | 1;
  if (row < key_count) key_draws[row] = words.y | 1;
{% endcall %}
