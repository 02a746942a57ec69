{# sin, cos, tan, sincos and fma, for a driver whose own fail to link.
   It goes before a whole program, prelude and all. #}
{% if fp64 %}
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
{% endif %}
#define OWN_FUNCTION static inline __attribute__((overloadable))

// 2 / pi in binary, with the point after the first word.
__constant ulong own_two_over_pi[] = {
    0x0000000000000000UL, 0xA2F9836E4E441529UL, 0xFC2757D1F534DDC0UL, 0xDB6295993C439041UL, 0xFE5163ABDEBBC561UL,
    0xB7246E3A424DD2E0UL, 0x06492EEA09D1921CUL, 0xFE1DEB1CB129A73EUL, 0xE88235F52EBB4484UL, 0xE99C7026B45F7E41UL,
    0x3991D639835339F4UL, 0x9C845F8BBDF9283BUL, 0x1FF897FFDE05980FUL, 0xEF2F118B5A0A6D1FUL, 0x6D367ECF27CB09B7UL,
    0x4F463F669E5FEA2DUL, 0x7527BAC7EBE5F17BUL, 0x3D0739F78A5292EAUL, 0x6BFB5FB11F8D5D08UL, 0x56033046FC7B6BABUL,
};

static inline ulong own_bits_from(const int first) {
  return own_two_over_pi[first >> 6] << (first & 63) | own_two_over_pi[(first >> 6) + 1] >> 1 >> (63 - (first & 63));
}

// An angle is `quarters` quarter turns and a rest of `sign * digits * 2^exponent`, which is within an eighth of a turn.
typedef struct { ulong digits; int exponent, sign, quarters; } own_angle_t;

// Payne and Hanek's reduction of digits * 2^exponent, which is at least 1/2. Earlier bits of 2 / pi would add whole
// turns, and 192 are enough because no double comes within 2^-62 of a quarter turn.
static inline void own_reduce(const ulong digits, const int exponent, own_angle_t* angle) {
  const ulong first = own_bits_from(exponent + 62), second = own_bits_from(exponent + 126);
  const ulong carried = mul_hi(digits, own_bits_from(exponent + 190));
  ulong low = digits * second + carried;
  ulong high = digits * first + mul_hi(digits, second) + (low < carried);
  angle->quarters = (int)((high + (1UL << 61)) >> 62);
  high = high << 2 | low >> 62, low <<= 2;
  angle->sign = high >> 63 ? -1 : 1;
  if (high >> 63) high = ~high, low = ~low;
  const int zeros = (int)clz(high | 1);
  angle->digits = mul_hi(high << zeros | low >> 1 >> (63 - zeros), 0xC90FDAA22168C235UL);  // pi / 2 * 2^63
  angle->exponent = -63 - zeros;
}

// A bit that is shifted out leaves the lowest one set, so that a later rounding still sees it.
static inline long own_shifted(const long digits, const int count) {
  const long kept = digits >> min(count, 62);
  return kept | ((ulong)kept << min(count, 62) != (ulong)digits);
}

// Exact before its one rounding, though a result below the normal range is rounded twice.
OWN_FUNCTION float own_fma(const float a, const float b, const float c) {
  if (!isfinite(a) || !isfinite(b) || a == 0 || b == 0) return a * b + c;
  if (!isfinite(c)) return c;
  if (c == 0) return a * b;
  int a_exponent, b_exponent, c_exponent;
  const long product = (long)(frexp(a, &a_exponent) * 0x1p24f) * (long)(frexp(b, &b_exponent) * 0x1p37f);
  const long addend = (long)(frexp(c, &c_exponent) * 0x1p61f);
  const int exponent = max(a_exponent + b_exponent, c_exponent);
  const long sum =
      own_shifted(product, exponent - a_exponent - b_exponent) + own_shifted(addend, exponent - c_exponent);
  return ldexp(convert_float_rte(sum), exponent - 61);
}

{% if fp64 %}
OWN_FUNCTION double own_fma(const double a, const double b, const double c) {
  return fma(a, b, c);  // a device with fp64 has the instruction
}
{% endif %}

{% for type, word, digits, bias, terms, f in [("float", "uint", 23, 127, 5, "f")] +
                                             [("double", "ulong", 52, 1023, 9, "")] * fp64 %}
OWN_FUNCTION {{ type }} own_sincos(const {{ type }} x, {{ type }}* cosine) {
  {{ type }} rest = fabs(x);
  int quarters = 0;
  if (!isfinite(x)) return *cosine = x - x;
  if (rest > 0.785{{ f }}) {
    const ulong bits = as_{{ word }}(rest), unit = 1UL << {{ digits }};
    own_angle_t angle;
    own_reduce(bits % unit + unit, (int)(bits / unit) - {{ bias + digits }}, &angle);
    const {{ type }} scale = as_{{ type }}(({{ word }})(angle.exponent + {{ bias }}) << {{ digits }});
    rest = angle.sign * scale * ({{ type }})angle.digits;
    quarters = angle.quarters;
  }
  // Taylor's series, without their first terms.
  const {{ type }} square = rest * rest;
  {{ type }} odd = 0, even = 0;
  {% for term in range(terms, 0, -1) %}
  odd = -square * {{ 1 / (2 * term * (2 * term + 1)) }}{{ f }} * (1 + odd);
  even = -square * {{ 1 / (2 * term * (2 * term - 1)) }}{{ f }} * (1 + even);
  {% endfor %}
  odd = rest + rest * odd, even += 1;
  const {{ type }} sine = quarters & 1 ? even : odd, other = quarters & 1 ? -odd : even;
  *cosine = quarters & 2 ? -other : other;
  return (quarters >> 1 != 0) != (signbit(x) != 0) ? -sine : sine;
}

{% for name, result in (("sin", "sine"), ("cos", "cosine"), ("tan", "sine / cosine")) %}
OWN_FUNCTION {{ type }} own_{{ name }}(const {{ type }} x) {
  {{ type }} cosine;
  const {{ type }} sine = own_sincos(x, &cosine);
  return {{ result }};
}
{% endfor %}

{% for n in (2, 4, 8, 16) %}
{% set vector, part = type ~ n, type ~ (n // 2 if n > 2 else "") %}
OWN_FUNCTION {{ vector }} own_sincos(const {{ vector }} x, {{ vector }}* cosine) {
  {{ part }} low, high;
  const {{ vector }} sine = ({{ vector }})(own_sincos(x.lo, &low), own_sincos(x.hi, &high));
  *cosine = ({{ vector }})(low, high);
  return sine;
}
OWN_FUNCTION {{ vector }} own_fma(const {{ vector }} a, const {{ vector }} b, const {{ vector }} c) {
  return ({{ vector }})(own_fma(a.lo, b.lo, c.lo), own_fma(a.hi, b.hi, c.hi));
}
{% for name in ("own_sin", "own_cos", "own_tan") %}
OWN_FUNCTION {{ vector }} {{ name }}(const {{ vector }} x) {
  return ({{ vector }})({{ name }}(x.lo), {{ name }}(x.hi));
}
{% endfor %}
{% endfor %}
{% endfor %}

{% for name in ("sin", "cos", "tan", "sincos", "fma") %}
#undef {{ name }}
#define {{ name }} own_{{ name }}
{% endfor %}
