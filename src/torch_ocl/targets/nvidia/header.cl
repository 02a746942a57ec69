{% extends "targets/portable/header.cl" %}

{% block mathematics %}
INLINE float quick_exp2(const float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
{% endblock %}

{% block encode %}
  {% set type, oldest = ("f16", 53) if name == "float16" else ("bf16", 80) %}
  {% if device.isa < oldest %}
  {{ super() }}
  {% elif n == 1 %}
  ushort bits;
  asm("cvt.rn.{{ type }}.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
  {% elif n == 2 and device.isa >= 80 %}
  uint pair;
  asm("cvt.rn.{{ type }}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value.y), "f"(value.x));
  return as_ushort2(pair);
  {% else %}
  return (ushort{{ n }})(encode_{{ name }}_{{ n // 2 }}(value.lo), encode_{{ name }}_{{ n // 2 }}(value.hi));
  {% endif %}
{% endblock %}

{% block decode_float16 %}
  {% if n == 1 %}
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
  {% else %}
  return (float{{ n }})(decode_float16_{{ n // 2 }}(bits.lo), decode_float16_{{ n // 2 }}(bits.hi));
  {% endif %}
{% endblock %}

{% block features %}
INLINE void add_float_atomically(__global float* target, const float value) {
  asm volatile("red.global.add.f32 [%0], %1;" : : "l"(target), "f"(value) : "memory");
}

INLINE uint shuffle_word(const uint word, const int source) {
  uint received;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(received) : "r"(word), "r"(source));
  return received;
}
{% endblock %}
