{# XMX. The header that it extends says what each function does. #}
{% extends "targets/portable/matrix_unit.cl" %}
{% set width, operand = (8, "int8") if device.matrix_units == "xmx8" else (16, "short8") %}
{% set product = "intel_sub_group_%s_matrix_mad_k16" % ("f16_f16" if UNIT_DTYPE == "float16" else "bf16_bf16") %}

{% block sums %}
// Sums that cross a loop as single floats are copied for each product, and take twice the registers.
typedef float8 __attribute__((aligned(4), may_alias)) sums_t;
#define SCALE_SUMS(c, factor) *(sums_t*)(c) *= (factor)
{% endblock %}

{# A block read fills a sub-group's registers from adjacent bytes, so eight lines lie interleaved in pieces of 16 k. #}
{% block swizzle %}
#define SWIZZLED(byte, line_bytes) \
  (((byte) & (-8 * (line_bytes) | 31)) | ((byte) & ((line_bytes) - 32)) * 8 | (uint)(byte) / (line_bytes) % 8 * 32)
#define CHUNK_AT(line, chunk) SWIZZLED((line) * 128 + (chunk) * 16, 128)
{% endblock %}

{% block fragments %}
// Older compilers have these functions, but do not declare them.
#define BUILT_IN __attribute__((overloadable, convergent))
uint8 BUILT_IN intel_sub_group_block_read8(const __local uint* source);
ushort8 BUILT_IN intel_sub_group_block_read_us8(const __local ushort* source);
float8 BUILT_IN {{ product }}({{ operand }} left, int8 right, float8 sums);
uint BUILT_IN get_sub_group_id(void);
void BUILT_IN sub_group_barrier(cl_mem_fence_flags flags);

#define PIECE(line) (block + chunk * 128 + (line) / 8 * 8 * line_bytes + (line) % 8 * 32)

INLINE void load_piece(uint* words, const local_t piece) {
  EACH(i, 2) load_local_4(words + 4 * i, piece + 16 * i);
}

INLINE void load_a(uint* words, const local_t block, const int line_bytes, const int chunk, const bool is_transposed) {
  if (!is_transposed) return load_piece(words, PIECE(UNIT_LANE));
  EACH(i, 2) {
    const __local ushort* const lines = (const __local ushort*)PIECE(8 * i);
    {% if width == 8 %}
    const ushort16 both = (ushort16)(intel_sub_group_block_read_us8(lines), intel_sub_group_block_read_us8(lines + 64));
    const ushort8 own = get_sub_group_id() % 2 ? both.odd : both.even;
    {% else %}
    const ushort8 own = intel_sub_group_block_read_us8(lines);
    {% endif %}
    SCATTER(4, uint, words + 4 * i, as_uint4(own));
  }
}

INLINE void load_b(uint* words, const local_t block, const int line_bytes, const int chunk, const bool is_transposed) {
  {% if width == 8 %}
  if (is_transposed) {
    uint even[8], odd[8];
    load_piece(even, PIECE(UNIT_LANE % 8 * 2));
    load_piece(odd, PIECE(UNIT_LANE % 8 * 2) + 32);
    EACH(i, 8) words[2 * i] = as_uint((ushort2)(as_ushort2(even[i]).x, as_ushort2(odd[i]).x));
    EACH(i, 8) words[2 * i + 1] = as_uint((ushort2)(as_ushort2(even[i]).y, as_ushort2(odd[i]).y));
  } else {
    EACH(i, 2) SCATTER(8, uint, words + 8 * i, intel_sub_group_block_read8((const __local uint*)PIECE(8 * i)));
  }
  {% else %}
  if (is_transposed) return load_piece(words, PIECE(UNIT_LANE));
  EACH(i, 2) {
    SCATTER(4, uint, words + 4 * i, as_uint4(intel_sub_group_block_read_us8((const __local ushort*)PIECE(8 * i))));
  }
  {% endif %}
}
{% endblock %}

{% block instructions %}
// Four threads in place of eight on each execution unit get twice the registers.
#undef KERNEL_ATTRIBUTES
#define KERNEL_ATTRIBUTES __attribute__((intel_reqd_sub_group_size({{ width }}), annotate("num-thread-per-eu 4")))

typedef int unit_t;
#define DECLARE_UNIT(unit, memory, bytes) \
  __local uint4 arena[(bytes) / 16] __attribute__((aligned(128))); \
  const unit_t unit = 0; \
  __local uchar* const memory = (__local uchar*)arena

#define LANE_BARRIER() {{ "BARRIER()" if width == 8 else "sub_group_barrier(CLK_LOCAL_MEM_FENCE)" }}

INLINE void unit_multiply(const unit_t unit, float* c, const uint* a, const uint* b) {
  const {{ operand }} left = as_{{ operand }}(GATHERED(B_WORDS, uint, b));
  *(sums_t*)c = {{ product }}(left, as_int8(GATHERED(8, uint, a)), *(sums_t*)c);
}

// No two lanes share a row, so nothing needs swap_lanes.
INLINE void sums_as_a(const unit_t unit, uint* a, const uint* pairs) { EACH(i, A_WORDS) a[i] = pairs[i]; }
{% endblock %}
