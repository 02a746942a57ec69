{# What a format's decoding function is written with, and how kernels call it. The function is

     INLINE run_t decode_NAME(const block_t block, const int chunk, const int run)

   It gives run 0 or 1 of the block's chunk: weights 32 * chunk + 16 * run and the 15 that follow. A format with sides
   or scalars ends its parameters with `SIDES`. That declares each by its name, and two more: `row`, which counts
   through a stack's matrices, and `flat_chunk`, the chunk's number in the flattened weight. Where there are sides, the
   scale and offset must come from them alone. A run that straddles rows is decoded once for each.

   A read's place `at` must be a multiple of its size, or else of the greatest power of two in the block's bytes. #}
{% set is_staged = is_staged | default(false) %}
#define SPACE {{ "__local" if is_staged else "__global" }}
#define BLOCK_BYTES {{ FORMAT.block_bytes }}
#define BLOCK_CHUNKS {{ FORMAT.block_weights // 32 }}

// Each weight is number * scale + offset, rounded twice.
typedef struct { STRUCT_START float16 numbers; float scale, offset; } run_t;

INLINE run_t scaled(const float16 numbers, const float scale, const float offset) {
  run_t run;
  run.numbers = numbers, run.scale = scale, run.offset = offset;
  return run;
}

INLINE float16 weights_of(const run_t run) {
#pragma OPENCL FP_CONTRACT OFF
  return run.numbers * run.scale{{ " + run.offset" if FORMAT.has_offset }};
}

typedef struct {
  WIDE_STRUCT_START
  SPACE const uchar* bytes;
  __local const float* table;
  int last;  // its last byte, which matters where a block may be cut short
} block_t;

{% if FORMAT.table and device.is_gpu %}
// In local memory, since constant memory serves one address at a time. A barrier must follow.
INLINE void fill_table(__local float* const table) {
  if (get_local_id(0) == 0) {
    {% for value in FORMAT.table %}
    table[{{ loop.index0 }}] = {{ value | float }}f;
    {% endfor %}
  }
}
{% else %}
#define fill_table(table)
{% endif %}

INLINE block_t block_at(SPACE const uchar* bytes, __local const float* table, const int last) {
  block_t block;
  block.bytes = bytes, block.table = table, block.last = last;
  return block;
}

INLINE uint byte_at(const block_t block, const int at) {
  return block.bytes[{{ "MIN(at, block.last)" if is_ragged else "at" }}];
}

{% if is_ragged %}
INLINE uint short_at(const block_t block, const int at) { return byte_at(block, at) | byte_at(block, at + 1) << 8; }
INLINE uint word_at(const block_t block, const int at) { return short_at(block, at) | short_at(block, at + 2) << 16; }
INLINE uint4 bytes_at(const block_t block, const int at) {
  return (uint4)(word_at(block, at), word_at(block, at + 4), word_at(block, at + 8), word_at(block, at + 12));
}
{% elif not device.is_gpu %}
INLINE uint short_at(const block_t block, const int at) { return READ(1, ushort, block.bytes + at); }
INLINE uint word_at(const block_t block, const int at) { return READ(1, uint, block.bytes + at); }
INLINE uint4 bytes_at(const block_t block, const int at) { return READ(4, uint, block.bytes + at); }
{% else %}
INLINE uint short_at(const block_t block, const int at) {
  {% if ALIGNMENT >= 2 %}
  return *(SPACE const ushort*)(block.bytes + at);
  {% else %}
  return byte_at(block, at) | byte_at(block, at + 1) << 8;
  {% endif %}
}

INLINE uint word_at(const block_t block, const int at) {
  {% if ALIGNMENT >= 4 %}
  return *(SPACE const uint*)(block.bytes + at);
  {% else %}
  return short_at(block, at) | short_at(block, at + 2) << 16;
  {% endif %}
}

INLINE uint funnel(const uint low, const uint high, const uint shift) { return ((ulong)high << 32 | low) >> shift; }

INLINE uint4 bytes_at(const block_t block, const int at) {
  {% if ALIGNMENT == 16 %}
  return *(SPACE const uint4*)(block.bytes + at);
  {% elif ALIGNMENT >= 4 %}
  return (uint4)(word_at(block, at), word_at(block, at + 4), word_at(block, at + 8), word_at(block, at + 12));
  {% else %}
  // Only a staged block has a spare word after it.
  const int skew = ((uint)(size_t)block.bytes + (at & 3)) & 3;
  SPACE const uint* const words = (SPACE const uint*)(block.bytes - skew + at);
  const uint shift = 8 * skew, fifth = words[{{ 4 if is_staged else "skew ? 4 : 3" }}];
  return (uint4)(funnel(words[0], words[1], shift), funnel(words[1], words[2], shift),
                 funnel(words[2], words[3], shift), funnel(words[3], fifth, shift));
  {% endif %}
}
{% endif %}

INLINE float half_at(const block_t block, const int at) { return decode_float16_1((ushort)short_at(block, at)); }

#define FOUR(function, word, a, b) function(word, 0, a, b), function(word, 1, a, b), function(word, 2, a, b), \
  function(word, 3, a, b)
#define SIXTEEN(function, words, a, b) (float16)(FOUR(function, words.x, a, b), FOUR(function, words.y, a, b), \
  FOUR(function, words.z, a, b), FOUR(function, words.w, a, b))

// integers(fields, bits, zero) is the low `bits` of each byte less `zero`, which must fit a signed byte.
{% if device.is_gpu and device.registers >= 128 %}
// Conversion can be slow, so the field goes into the mantissa of 2^23, and exact arithmetic takes it out.
// The group's number is 0. It keeps the exponent in a register, so that the mask and the OR are one instruction.
INLINE float integer(const uint word, const int byte, const int bits, const int zero) {
  const int dropped = 8 * byte + bits > 23 ? 16 : 0, place = 8 * byte - dropped;
  const uint exponent = 0x4b000000u + (uint)get_group_id(2);
  const float biased = as_float((word >> dropped & ((1u << bits) - 1) << place) | exponent);
  return biased * (1.0f / (1 << place)) - (float)((1 << (23 - place)) + zero);
}

INLINE float16 integers(const uint4 fields, const int bits, const int zero) {
  return SIXTEEN(integer, fields, bits, zero);
}
{% elif device.is_gpu %}
INLINE float16 integers(const uint4 fields, const int bits, const int zero) {
  return convert_float16(as_uchar16(fields & 0x01010101u * ((1u << bits) - 1))) - zero;
}
{% else %}
INLINE float16 widened(const char16 bytes) { return (float16)(convert_float8(bytes.lo), convert_float8(bytes.hi)); }

INLINE float16 integers(const uint4 fields, const int bits, const int zero) {
  return widened(as_char16((as_uchar16(fields) & (uchar)((1 << bits) - 1)) - (uchar)zero));
}
{% endif %}

// looked_up(block, fields) is the table's value for the low nibble of each byte.
{% if device.is_gpu %}
#define ENTRY(offsets, byte, table, type) *(type)((__local const uchar*)table + (offsets >> 8 * byte & 255))
INLINE float16 looked_up(const block_t block, const uint4 fields) {
  const uint4 offsets = fields << 2u & 0x3c3c3c3cu;
  return SIXTEEN(ENTRY, offsets, block.table, __local const float*);
}
{% elif FORMAT.table %}
// The compiler's own form is one instruction.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE shuffle
#endif

INLINE float8 eight_looked_up(const uint8 codes) {
  const float8 low = (float8)({{ FORMAT.table[:8] | map("float") | join("f, ") }}f);
  const float8 high = (float8)({{ FORMAT.table[8:] | map("float") | join("f, ") }}f);
  return as_int8(codes << 28) < 0 ? SHUFFLE(high, codes) : SHUFFLE(low, codes);
}

INLINE float16 looked_up(const block_t block, const uint4 fields) {
  const uchar16 codes = as_uchar16(fields) & (uchar)15;
  {% if FORMAT.has_byte_table %}
  return widened(SHUFFLE((char16)({{ FORMAT.table | map("int") | join(", ") }}), codes));
  {% else %}
  return (float16)(eight_looked_up(convert_uint8(codes.lo)), eight_looked_up(convert_uint8(codes.hi)));
  {% endif %}
}
{% endif %}

INLINE float16 signed_bytes(const uint4 bytes) { return integers(bytes ^ 0x80808080u, 8, 128); }

{% if FORMAT.sides or FORMAT.scalars %}
#define SIDES const index_t row, const index_t flat_chunk \
  {% for name in FORMAT.sides %}, __global const {{ name }}_stored* const {{ name }}{% endfor %} \
  {% for name in FORMAT.scalars %}, const divisor_t {{ name }}{% endfor +%}
#define DECODE_RUN(prefix, block, chunk, run, row, flat_chunk) decode_{{ FORMAT.name }}(block, chunk, run, row, \
  flat_chunk{% for name in FORMAT.sides + FORMAT.scalars %}, prefix##{{ name }}{% endfor %})
{% else %}
#define DECODE_RUN(prefix, block, chunk, run, row, flat_chunk) decode_{{ FORMAT.name }}(block, chunk, run)
{% endif %}
{% include FORMAT.template %}

// For a kernel that decodes from global memory. All of its work-items must reach DECLARE_TABLE.
{% if FORMAT.table and device.is_gpu %}
#define DECLARE_TABLE() __local float table[16]; fill_table(table); BARRIER()
{% else %}
#define DECLARE_TABLE() __local const float* const table = 0
{% endif %}
#define BLOCK_START(flat_chunk) ((flat_chunk) / BLOCK_CHUNKS * BLOCK_BYTES)
#define BLOCK_END(flat_chunk) {{ "MIN(last_byte - BLOCK_START(flat_chunk), BLOCK_BYTES)" if is_ragged else 0 }}
#define BLOCK_OF(flat_chunk) block_at(blocks + BLOCK_START(flat_chunk), table, BLOCK_END(flat_chunk))
#define WEIGHTS_AT(row, flat_chunk, run) \
  weights_of(DECODE_RUN(, BLOCK_OF(flat_chunk), (flat_chunk) % BLOCK_CHUNKS, run, row, flat_chunk))
