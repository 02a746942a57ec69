{# Keys whose order is a random permutation: uniform, or with `weights` a race of exponential clocks. #}
{% include "kernels/philox.cl" %}
{% call kernel_for_each("element") %}
  const uint4 words = philox_words(random, element, 0);
  {% if weights %}
  const float uniform = min((words.x + 0.5f) * 0x1p-32f, 0x1.fffffep-1f);
  keys[element] = log(weights[element]) - log(-log1p(-uniform));
  {% else %}
  keys[element] = upsample(words.x, words.y);
  {% endif %}
{% endcall %}
