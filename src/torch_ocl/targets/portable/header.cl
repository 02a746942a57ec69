{# The part of the prelude that a target may replace, block by block. A target's header also gives what its
   capabilities promise:

     float_atomics   void add_float_atomically(__global float* target, float value)
     shuffle_width   uint shuffle_word(uint word, int source), from the work-item `source`, modulo the width
     packed_dots     float add_packed_dot(uint a, uint b, float sum), of two pairs of fp16 #}
{% block attributes %}
#define KERNEL_ATTRIBUTES
{% endblock %}

{% block registers %}
// Begins a struct that functions take or return. Initialise such a struct by its fields' names.
#define STRUCT_START
#define WIDE_STRUCT_START  // where its fields have 8 bytes
// One element of a vector of `type`, or of a scalar.
#define LANE(type, vector, lane) (((type*)&(vector))[lane])
{% endblock %}

{% block loops %}
// An unrolled loop that may hold a barrier. It runs at least once.
#define EACH(i, n) UNROLL for (int i = 0; i < (n); i++)
{% endblock %}

{% block mathematics %}
// 2^x, where results below the normal range may be zero.
#define quick_exp2 exp2
{% endblock %}

{# Between 16-bit floats and their values, for each vector width. They round to nearest even. #}
{% for n in (1, 2, 4, 8, 16) %}
{% set w = n if n > 1 else "" %}
{% for name in ("float16", "bfloat16") if name in coded %}
INLINE ushort{{ w }} encode_{{ name }}_{{ n }}(const float{{ w }} value) {
  {% block encode scoped %}
  {% if name == "float16" and device.native_half %}
  return as_ushort{{ w }}(convert_half{{ w }}_rte(value));
  {% elif name == "float16" %}
  ushort{{ w }} bits;
  vstore_half{{ w }}_rte(value, 0, (half*)&bits);
  return bits;
  {% else %}
  const uint{{ w }} word = as_uint{{ w }}(value);
  return convert_ushort{{ w }}(value != value ? (uint{{ w }})(0x7fc0) : (word + 0x7fffu + (word >> 16 & 1u)) >> 16);
  {% endif %}
  {% endblock %}
}

INLINE float{{ w }} decode_{{ name }}_{{ n }}(const ushort{{ w }} bits) {
  {% if name == "float16" %}
  {% block decode_float16 scoped %}
  {% if device.native_half %}
  return convert_float{{ w }}(as_half{{ w }}(bits));
  {% else %}
  return vload_half{{ w }}(0, (const half*)&bits);
  {% endif %}
  {% endblock %}
  {% else %}
  return as_float{{ w }}(convert_uint{{ w }}(bits) << 16);
  {% endif %}
}
{% endfor %}
{% endfor %}

{# Drivers declare the extensions' functions only from OpenCL C 2.0 on, and we build as 1.2. #}
{% block features %}
{% if device.shuffle_width %}
{% block shuffles %}
uint __attribute__((overloadable, convergent)) sub_group_shuffle(uint word, uint source);
uint __attribute__((overloadable)) get_sub_group_local_id(void);

// The compiler may have made this kernel's sub-groups wider.
INLINE uint shuffle_word(const uint word, const int source) {
  const uint within = {{ device.shuffle_width - 1 }};
  return sub_group_shuffle(word, (get_sub_group_local_id() & ~within) | (source & within));
}
{% endblock %}
{% endif %}
{% if device.float_atomics %}
{% block atomics %}
float __attribute__((overloadable)) __spirv_AtomicFAddEXT(__global float* target, int scope, int order, float value);

INLINE void add_float_atomically(__global float* target, const float value) {
  const int device_scope = 1, relaxed = 0;
  __spirv_AtomicFAddEXT(target, device_scope, relaxed, value);
}
{% endblock %}
{% endif %}
{% if device.packed_dots and "float16" in coded %}
{% block dots %}
INLINE float add_packed_dot(const uint a, const uint b, const float sum) {
  return sum + dot(decode_float16_2(as_ushort2(a)), decode_float16_2(as_ushort2(b)));
}
{% endblock %}
{% endif %}
{% endblock %}
