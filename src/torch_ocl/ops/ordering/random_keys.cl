{# Keys whose order is that of draws without replacement: a race of exponential clocks. #}
{% include "kernels/philox.cl" %}
typedef weights_t T;
{% include "ops/random/variates.cl" %}
{% call kernel_for_each("element") %}
  const uint4 words = philox_words(random, element, 0);
  const ulong word = upsample(words.x, words.y);
  const T weight = LOAD(weights, element);
  if (!(weight >= 0) || isinf(weight)) {
    RAISE(failure);
    keys[element] = 0;
    return;
  }
  // The bits of weight / clock, with an exponent wide enough for any weight.
  int exponent;
  const T speed = frexp(weight, &exponent) / exponential(word);
  const long bits = {{ "as_long(speed) >> 2" if weights.dtype.value == "double" else "(long)as_int(speed) << 27" }};
  keys[element] = weight > 0 ? bits + exponent * (1L << 50) : LONG_MIN;
{% endcall %}
