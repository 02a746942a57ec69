{# Any matrix unit's instructions in plain OpenCL C, slowly, so that any device can test the kernels that use it.
   Lanes show each other their registers in local memory. All of a work-group's items must make each call. #}
{% extends "targets/portable/matrix_unit.cl" %}

{% block instructions %}
#define EXCHANGE_BYTES ({{ local_size[0] }} / LANES * 1024)
#define SHOWN(unit) ((__local ushort(*)[16])(unit) + (uint)get_local_id(0) / LANES * 32)
#define VALUE(bits) decode_{{ UNIT_DTYPE }}_1(bits)

// Declares a handle for the calls below, and `bytes` of the kernel's own local memory.
typedef __local uchar* unit_t;
#define DECLARE_UNIT(unit, memory, bytes) \
  __local uint4 arena[(EXCHANGE_BYTES + (bytes)) / 16]; \
  const unit_t unit = (unit_t)arena; \
  __local uchar* const memory = unit + EXCHANGE_BYTES

// Orders the local memory accesses of one unit's lanes.
#define LANE_BARRIER() BARRIER()

INLINE ushort half_of(const uint* words, const int element) { return words[element / 2] >> 16 * (element % 2); }

INLINE void show_a(const unit_t unit, const uint* a) {
  BARRIER();
  EACH(i, 2 * A_WORDS) SHOWN(unit)[ELEMENT_AT(a, row, i)][ELEMENT_AT(a, column, i)] = half_of(a, i);
}

// c += a @ b.T
INLINE void unit_multiply(const unit_t unit, float* c, const uint* a, const uint* b) {
  show_a(unit, a);
  EACH(i, 2 * B_WORDS) SHOWN(unit)[16 + ELEMENT_AT(b, row, i)][ELEMENT_AT(b, column, i)] = half_of(b, i);
  BARRIER();
  EACH(i, C_COUNT) EACH(k, 16) {
    c[i] += VALUE(SHOWN(unit)[ELEMENT_AT(c, row, i)][k]) * VALUE(SHOWN(unit)[16 + ELEMENT_AT(c, column, i)][k]);
  }
}

// Makes a left operand of 16 columns of sums, which were rounded in the order of their elements.
INLINE void sums_as_a(const unit_t unit, uint* a, const uint* pairs) {
  BARRIER();
  EACH(i, 16 / UNIT_N * C_COUNT) {
    const int column = i / C_COUNT * UNIT_N + ELEMENT_AT(c, column, i % C_COUNT);
    SHOWN(unit)[ELEMENT_AT(c, row, i % C_COUNT)][column] = half_of(pairs, i);
  }
  BARRIER();
  EACH(i, 2 * A_WORDS) {
    const uint bits = SHOWN(unit)[ELEMENT_AT(a, row, i)][ELEMENT_AT(a, column, i)];
    a[i / 2] = i % 2 ? a[i / 2] | bits << 16 : bits;
  }
}

// The value of the lane whose number differs from this one's in the bits of `mask`.
INLINE float swap_lanes(const unit_t unit, const float value, const int mask) {
  __local float* const values = (__local float*)SHOWN(unit);
  BARRIER();
  values[UNIT_LANE] = value;
  BARRIER();
  return values[UNIT_LANE ^ mask];
}
{% if device.matrix_units == "wgmma" %}
{% include "targets/emulated/wgmma.cl" %}
{% endif %}
{% endblock %}
