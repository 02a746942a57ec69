{# The decoding functions of PyTorch's own quantised weights. A block is one chunk. #}
{% if FORMAT.name == "int8" %}
INLINE run_t decode_int8(const block_t block, const int chunk, const int run) {
  return scaled(signed_bytes(bytes_at(block, 16 * run)), 1, 0);
}
{% elif FORMAT.name == "float8" %}
{% set digits, bias, is_nan, is_infinite = FORMAT.fields %}
// A subnormal number is read with the least normal exponent, and then loses the leading one that this gave it.
INLINE float4 four_floats(const uint word) {
  const uint4 bits = (uint4)(word, word >> 8, word >> 16, word >> 24) & 255u, magnitude = bits & 127u;
  const uint4 moved = (magnitude << {{ 23 - digits }}u) + ({{ 127 - bias }}u << 23);
  const float4 subnormal = as_float4(moved + (1u << 23)) - 0x1p{{ 1 - bias }}f;
  float4 value = magnitude < {{ 2 ** digits }}u ? subnormal : as_float4(moved);
  value = {{ is_nan }} ? (float4)NAN : {{ is_infinite }} ? (float4)INFINITY : value;
  return as_float4(as_uint4(value) | (bits & 128u) << 24u);
}

INLINE run_t decode_float8(const block_t block, const int chunk, const int run) {
  const uint4 bits = bytes_at(block, 16 * run);
  return scaled((float16)(four_floats(bits.x), four_floats(bits.y), four_floats(bits.z), four_floats(bits.w)), 1, 0);
}
{% else %}
// The tiles' sizes are (rows / 8, tiles in a row, 8 rows, 4 words, chunks in a tile). Word j of a chunk has weight
// 8 * i + 2 * j in its nibble i, and the weight after that in its nibble 4 + i.
INLINE run_t decode_tiled_int4(const block_t block, const int chunk, const int run, SIDES) {
  index_t tile = flat_chunk - row * row_chunks.value;
  const index_t pair = 2 * (DIVIDE(tile, group_chunks) * weight_rows.value + row), step = tile_chunks.value;
  const index_t in_tile = DIVMOD(tile, tile_chunks);
  __global const int* const first =
      tiles + (row >> 3) * 32 * row_chunks.value + (32 * tile + 4 * (row & 7)) * step + in_tile;
  const uint4 words = as_uint4((int4)(first[0], first[step], first[2 * step], first[3 * step])) >> (uint)(8 * run);
  const float16 numbers = integers((words & 0x000f000fu) | (words << 4u & 0x0f000f00u), 4, 8);
  return scaled((float16)(numbers.even, numbers.odd), LOAD(scales_and_zeros, pair), LOAD(scales_and_zeros, pair + 1));
}
{% endif %}
