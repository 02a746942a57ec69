{# Variates of type T from a random 64-bit word. A float works from the nearer end of the interval, so that both tails
   have all of its digits. A double takes the top 53 bits. #}
{% set has_53_bits = compute | c_type == "double" %}
#define PI ((T){{ "M_PI" if has_53_bits else "M_PI_F" }})

// Uniform in (0, 1). fraction(~word) is the distance from 1.
INLINE T fraction(const ulong word) {
  {% if has_53_bits %}
  return MAX((T)(word >> 11), 0.5f) * 0x1p-53f;
  {% else %}
  return MIN((T)(word | 1) * 0x1p-64f, 0x1.fffffep-1f);
  {% endif %}
}

// fraction(word) - 1 / 2.
INLINE T centred(const ulong word) {
  return {{ "fraction(word) - 0.5f" if has_53_bits else "(T)(long)(word ^ 1UL << 63) * 0x1p-64f" }};
}

INLINE T exponential(const ulong word) {
  {% if not has_53_bits %}
  if (word >> 63) return -log(fraction(~word));
  {% endif %}
  return -log1p(-fraction(word));
}

INLINE T cauchy(const ulong word) {
  {% if not has_53_bits %}
  if (word >> 62 == 0) return -1 / tan(PI * fraction(word));
  if (word >> 62 == 3) return 1 / tan(PI * fraction(~word));
  {% endif %}
  return tan(PI * centred(word));
}

// sin(2 pi centred(word)). Beyond a quarter turn, the angle is mirrored while it is still exact.
INLINE T sine(const ulong word) {
  const bool is_far = word >> 62 == 0 || word >> 62 == 3;
  return sin(2 * PI * centred(is_far ? (1UL << 63) - word : word));
}

// Box and Muller's pair.
INLINE VECTOR({{ compute | c_type }}, 2) normal_pair(const ulong radius, const ulong angle) {
  return sqrt(2 * exponential(radius)) * (VECTOR({{ compute | c_type }}, 2))(sine(angle), sine(angle + (1UL << 62)));
}
