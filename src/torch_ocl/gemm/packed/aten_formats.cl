{# The decoding functions of PyTorch's own quantised weights. A block is one chunk. #}
{% if FORMAT.name == "int8" %}
INLINE run_t decode_int8(const block_t block, const int chunk, const int run) {
  return scaled(signed_bytes(bytes_at(block, 16 * run)), 1, 0);
}
{% elif FORMAT.name == "float8" %}
{% set digits, bias, is_nan, is_infinite = FORMAT.fields %}
// A subnormal number is read with the least normal exponent, and then loses the leading one that this gave it.
INLINE float8 eight_floats(const uint2 words) {
  const uint8 bits = (uint8)(words.xxxx, words.yyyy) >> (uint8)(0, 8, 16, 24, 0, 8, 16, 24) & 255u;
  const uint8 magnitude = bits & 127u, moved = (magnitude << {{ 23 - digits }}u) + ({{ 127 - bias }}u << 23);
  const float8 subnormal = as_float8(moved + (1u << 23)) - 0x1p{{ 1 - bias }}f;
  float8 value = magnitude < {{ 2 ** digits }}u ? subnormal : as_float8(moved);
  value = {{ is_nan }} ? (float8)NAN : {{ is_infinite }} ? (float8)INFINITY : value;
  return as_float8(as_uint8(value) | (bits & 128u) << 24u);
}

INLINE run_t decode_float8(const block_t block, const int chunk, const int run) {
  const uint4 words = bytes_at(block, 16 * run);
  return scaled((float16)(eight_floats(words.lo), eight_floats(words.hi)), 1, 0);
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
  const uint4 fields = (words & 0x000f000fu) | (words << 4u & 0x0f000f00u);
  const float16 numbers = integers(fields, 4, 8).s02468ace13579bdf;
  return scaled(numbers, LOAD(scales_and_zeros, pair), LOAD(scales_and_zeros, pair + 1));
}
{% endif %}
