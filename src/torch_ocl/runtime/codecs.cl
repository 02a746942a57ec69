{# Conversions between a dtype's stored bits and its values, for each vector width. They round to nearest even. #}
{% for n in (1, 2, 4, 8, 16) %}
{% set w = n if n > 1 else "" %}
#define decode_plain_{{ n }}(bits) (bits)
#define encode_plain_{{ n }}(value) (value)
{% if "bool8" in coded %}
#define decode_bool8_{{ n }}(bits) min(bits, (uchar{{ w }})(1))
#define encode_bool8_{{ n }}(value) {{ "((uchar)((value) != 0))" if n == 1 else "min(value, (uchar%d)(1))" % n }}
{% endif %}
{% if "bfloat16" in coded %}
INLINE float{{ w }} decode_bfloat16_{{ n }}(const ushort{{ w }} bits) {
  return as_float{{ w }}(convert_uint{{ w }}(bits) << 16);
}
{% endif %}
{% for name, ptx_type, oldest in (("float16", "f16", 53), ("bfloat16", "bf16", 80)) if name in coded %}
INLINE ushort{{ w }} encode_{{ name }}_{{ n }}(const float{{ w }} value) {
  ushort{{ w }} bits;
  {% if device.ptx >= oldest and n == 1 %}
  asm("cvt.rn.{{ ptx_type }}.f32 %0, %1;" : "=h"(bits) : "f"(value));
  {% elif device.ptx >= 80 and n == 2 %}
  uint pair;
  asm("cvt.rn.{{ ptx_type }}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value.y), "f"(value.x));
  bits = as_ushort2(pair);
  {% elif device.ptx >= oldest %}
  bits = (ushort{{ n }})(encode_{{ name }}_{{ n // 2 }}(value.lo), encode_{{ name }}_{{ n // 2 }}(value.hi));
  {% elif name == "float16" and n == 1 and device.is_gpu %}
  {# Between barriers, PoCL 3.0 returns garbage from a lone half in private memory. #}
  ushort2 pair;
  vstore_half2_rte((float2)(value), 0, (half*)&pair);
  bits = pair.x;
  {% elif name == "float16" %}
  vstore_half{{ w }}_rte(value, 0, (half*)&bits);
  {% else %}
  const uint{{ w }} word = as_uint{{ w }}(value);
  bits = convert_ushort{{ w }}(value != value ? (uint{{ w }})(0x7fc0) : (word + 0x7fffu + (word >> 16 & 1u)) >> 16);
  {% endif %}
  return bits;
}
{% endfor %}
{% if "float16" in coded %}
INLINE float{{ w }} decode_float16_{{ n }}(const ushort{{ w }} bits) {
  {% if not device.ptx %}
  return vload_half{{ w }}(0, (const half*)&bits);
  {% elif n == 1 %}
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
  {% else %}
  return (float{{ n }})(decode_float16_{{ n // 2 }}(bits.lo), decode_float16_{{ n // 2 }}(bits.hi));
  {% endif %}
}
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
