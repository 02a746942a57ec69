{# exp for a CPU, inline, to about 1 ulp. x = n ln 2 + r, and exp(r) is its Taylor series. #}
{% for w in ("", 8) %}
INLINE float{{ w }} inline_exp{{ w }}(const float{{ w }} x) {
  const float{{ w }} bounded = x < -104.0f ? 0.0f : x > 89.0f ? 89.0f : x;
  const float{{ w }} shifted = bounded * M_LOG2E_F + 0x1.8p23f;  // rounds to an integer, in the low bits
  const float{{ w }} n = shifted - 0x1.8p23f;
  const float{{ w }} r = (bounded - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f;
  float{{ w }} series = 1.0f / 5040;
  {% for factorial in (720, 120, 24, 6, 2, 1, 1) %}
  series = series * r + 1.0f / {{ factorial }};
  {% endfor %}
  // 2^n comes as two factors, since it may itself be out of range.
  const int{{ w }} exponent = as_int{{ w }}(shifted) - 0x4b400000 + 2 * 127;
  const float{{ w }} value = series * as_float{{ w }}(exponent >> 1 << 23) * as_float{{ w }}((exponent + 1) >> 1 << 23);
  return x < -104.0f ? 0.0f : value;
}
{% endfor %}
