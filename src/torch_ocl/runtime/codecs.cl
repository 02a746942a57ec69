{# Between stored bits and values, for each vector width. The target's header has those of the 16-bit floats. #}
{% for n in (1, 2, 4, 8, 16) %}
{% set w = n if n > 1 else "" %}
#define decode_plain_{{ n }}(bits) (bits)
#define encode_plain_{{ n }}(value) (value)
{% if "bool8" in coded %}
#define decode_bool8_{{ n }}(bits) min(bits, (uchar{{ w }})(1))
{% if n == 1 %}
#define encode_bool8_1(value) ((uchar)((value) != 0))
{% else %}
#define encode_bool8_{{ n }}(value) min(value, (uchar{{ n }})(1))
{% endif %}
{% endif %}
{% endfor %}

{# A GPU moves 16-bit floats in pairs, as words: NVIDIA's compiler splits a ushort8 into two accesses. #}
{% for name in ("float16", "bfloat16") if name in coded and device.is_gpu %}
#define unpack_{{ name }}_1 decode_{{ name }}_1
#define pack_{{ name }}_1 encode_{{ name }}_1
INLINE float2 unpack_{{ name }}_2(const uint word) {
  {% if name == "bfloat16" %}
  return (float2)(as_float(word << 16), as_float(word & 0xffff0000u));
  {% else %}
  return (float2)(decode_float16_1((ushort)word), decode_float16_1((ushort)(word >> 16)));
  {% endif %}
}
INLINE uint pack_{{ name }}_2(const float2 value) {
  return as_uint(encode_{{ name }}_2(value));
}
{% for n in (4, 8, 16) %}
INLINE float{{ n }} unpack_{{ name }}_{{ n }}(const uint{{ n // 2 }} words) {
  return (float{{ n }})(unpack_{{ name }}_{{ n // 2 }}(words.lo), unpack_{{ name }}_{{ n // 2 }}(words.hi));
}
INLINE uint{{ n // 2 }} pack_{{ name }}_{{ n }}(const float{{ n }} value) {
  return (uint{{ n // 2 }})(pack_{{ name }}_{{ n // 2 }}(value.lo), pack_{{ name }}_{{ n // 2 }}(value.hi));
}
{% endfor %}
{% endfor %}
