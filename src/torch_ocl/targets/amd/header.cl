{% extends "targets/portable/header.cl" %}

{% block shuffles %}
INLINE uint shuffle_word(const uint word, const int source) {
  return __builtin_amdgcn_ds_bpermute((source & {{ device.shuffle_width - 1 }}) << 2, word);
}
{% endblock %}

{% block atomics %}
INLINE void add_float_atomically(__global float* target, const float value) {
  __builtin_amdgcn_global_atomic_fadd_f32(target, value);
}
{% endblock %}

{% block dots %}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
INLINE float add_packed_dot(const uint a, const uint b, const float sum) {
  return __builtin_amdgcn_fdot2(as_half2(a), as_half2(b), sum, false);
}
{% endblock %}
