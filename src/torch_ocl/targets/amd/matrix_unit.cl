{# WMMA and MFMA. The header that it extends says what each function does. #}
{% extends "targets/portable/matrix_unit.cl" %}

{% block hoisting %}
INLINE int UNHOISTED(int value) {
  __asm volatile("" : "+v"(value));
  return value;
}
#define COMPUTE_NOW(sum) __asm volatile("" : : "v"(sum))
{% endblock %}

{% block instructions %}
{% set is_half = UNIT_DTYPE == "float16" %}
{% set count, sums = matrix_unit.a.count, matrix_unit.c.count %}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef int unit_t;
#define DECLARE_UNIT(unit, memory, bytes) \
  __local uint4 arena[(bytes) / 16] __attribute__((aligned(128))); \
  const unit_t unit = 0; \
  __local uchar* const memory = (__local uchar*)arena

// A wave's accesses to local memory run in order, so this only restrains the compiler.
#define LANE_BARRIER() do { \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront"); \
    __builtin_amdgcn_wave_barrier(); \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront"); \
  } while (0)

#define OPERAND(words) as_{{ "half" if is_half else "short" }}{{ count }}(GATHERED({{ count // 2 }}, uint, words))

INLINE void unit_multiply(const unit_t unit, float* c, const uint* a, const uint* b) {
  float{{ sums }} sums = GATHERED({{ sums }}, float, c);
  {% if device.matrix_units == "mfma" %}
  sums = __builtin_amdgcn_mfma_f32_16x16x16{{ "f16" if is_half else "bf16_1k" }}(OPERAND(b), OPERAND(a), sums, 0, 0, 0);
  {% else %}
  {% set name = ("f16" if is_half else "bf16") ~ "_w32" ~ ("_gfx12" if device.matrix_units == "wmma_gfx12" else "") %}
  sums = __builtin_amdgcn_wmma_f32_16x16x16_{{ name }}(OPERAND(b), OPERAND(a), sums);
  {% endif %}
  SCATTER({{ sums }}, float, c, sums);
}

INLINE uint swap_words(const uint word, const int mask) {
  return __builtin_amdgcn_ds_bpermute((UNIT_LANE ^ mask) << 2, word);
}

INLINE float swap_lanes(const unit_t unit, const float value, const int mask) {
  return as_float(swap_words(as_uint(value), mask));
}

INLINE void sums_as_a(const unit_t unit, uint* a, const uint* pairs) {
  {% if device.matrix_units == "wmma_gfx11" %}
  // Both halves of the wave need the whole row, and each has every other run of four.
  const bool is_upper = UNIT_LANE >= 16;
  EACH(i, 4) {
    const uint other = swap_words(pairs[i], 16);
    a[i / 2 * 4 + i % 2] = is_upper ? other : pairs[i];
    a[i / 2 * 4 + i % 2 + 2] = is_upper ? pairs[i] : other;
  }
  {% else %}
  EACH(i, A_WORDS) a[i] = pairs[i];
  {% endif %}
}
{% endblock %}
