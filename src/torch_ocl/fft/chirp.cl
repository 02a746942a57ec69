{# Bluestein's chirp exp(-pi i k^2 / length), for -length < k < length, wrapped around `count` elements. #}
{% include "fft/roots.cl" %}
{% call kernel_for_each("element") %}
  const ulong k = MIN(element, count - element);
  const C forward = k < length ? root(k * k % (2 * (ulong)length), 2 * length, chirp_step) : (C)0;
  const C value = (C)(forward.lo, sign * forward.hi);
  STOREN(2, chirp, 2 * element, value);
  STOREN(2, conjugate, 2 * element, conjugated(value));
{% endcall %}
