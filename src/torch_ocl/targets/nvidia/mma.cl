{# The matrix units from Ampere on. The header that it extends says what each function does. #}
{% extends "targets/portable/matrix_unit.cl" %}

{% block memory %}
typedef uint local_t;
#define local_address(pointer) ((uint)(ulong)(pointer))

INLINE void store_local_2(const local_t target, const uint* words) {
  asm volatile("st.shared.v2.b32 [%0], { %1, %2};" :: "r"(target), "r"(words[0]), "r"(words[1]) : "memory");
}

INLINE void store_local_4(const local_t target, const uint* words) {
  asm volatile("st.shared.v4.b32 [%0], { %1, %2, %3, %4};"
               :: "r"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

INLINE void load_local_1(uint* words, const local_t source) {
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(source));
}

INLINE void load_local_4(uint* words, const local_t source) {
  asm volatile("ld.shared.v4.b32 { %0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(source));
}

// These are predicated: a branch for each load would keep them from being in flight together.
{% for bytes in (2, 4) %}
INLINE void load_{{ bytes }}_bytes(uint* words, __global const void* source, const bool exists) {
  words[0] = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.u{{ 8 * bytes }} %0, [%1];}"
               : "+r"(words[0]) : "l"((ulong)source), "r"((int)exists));
}
{% endfor %}

INLINE void load_8_bytes(uint* words, __global const void* source, const bool exists) {
  words[0] = words[1] = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.nc.v2.u32 { %0, %1}, [%2];}"
               : "+r"(words[0]), "+r"(words[1]) : "l"((ulong)source), "r"((int)exists));
}

INLINE void load_16_bytes(uint* words, __global const void* source, const bool exists) {
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.u32 { %0, %1, %2, %3}, [%4];}"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "l"((ulong)source), "r"((int)exists));
}

{% for bytes, cache in ((16, "cg"), (4, "ca")) %}
INLINE void copy_{{ bytes }}_bytes(const local_t target, __global const void* source, const bool exists) {
  asm volatile("cp.async.{{ cache }}.shared.global [%0], [%1], {{ bytes }}, %2;"
               :: "r"(target), "l"((ulong)source), "r"(exists ? {{ bytes }} : 0) : "memory");
}
{% endfor %}
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")
#define AWAIT_ALL_COPIES() asm volatile("cp.async.wait_all;" ::: "memory")
{% endblock %}

{% block fragments %}
// Lanes 8i to 8i + 7 name the lines of quarter i, which fills word i.
INLINE void load_quarters(uint* words, const local_t block, const int line_bytes, const int chunk,
                          const bool is_transposed, const bool is_lower_second) {
  const int lane = UNIT_LANE;
  const int line = is_lower_second ? lane % 16 : lane / 16 * 8 + lane % 8;
  const int byte = line * line_bytes + (chunk + (is_lower_second ? lane / 16 : lane / 8 % 2)) * 16;
  const local_t address = block + SWIZZLED(byte, line_bytes);
  if (is_transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 { %0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
  }
}
#define load_a(words, block, line_bytes, chunk, turns) load_quarters(words, block, line_bytes, chunk, turns, !(turns))
#define load_b(words, block, line_bytes, chunk, turns) load_quarters(words, block, line_bytes, chunk, turns, turns)
{% endblock %}

{% block instructions %}
#define PTX_TYPES "f32.{{ "f16.f16" if UNIT_DTYPE == "float16" else "bf16.bf16" }}"

typedef int unit_t;
#define DECLARE_UNIT(unit, memory, bytes) \
  __local uint4 arena[(bytes) / 16] __attribute__((aligned(128))); \
  const unit_t unit = 0; \
  __local uchar* const memory = (__local uchar*)arena

#define LANE_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

INLINE void unit_multiply(const unit_t unit, float* c, const uint* a, const uint* b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col." PTX_TYPES ".f32 "
               "{ %0, %1, %2, %3}, { %4, %5, %6, %7}, { %8, %9}, { %0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

INLINE void sums_as_a(const unit_t unit, uint* a, const uint* pairs) { EACH(i, 4) a[i] = pairs[i]; }

INLINE float swap_lanes(const unit_t unit, const float value, const int mask) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(mask));
  return other;
}
{% endblock %}
