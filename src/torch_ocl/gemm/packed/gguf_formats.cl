{# The decoding functions of GGUF's block types. Each comment lists a block's fields, with their bytes. #}
#define EACH_BYTE(byte) (0x01010101u * (byte))

// A chunk's first run is the low halves of 16 bytes, and its second run their high halves.
INLINE uint4 nibbles_at(const block_t block, const int at, const int run) {
  return bytes_at(block, at) >> (uint)(4 * run);
}

// Gives each of 16 nibbles a fifth bit, from 16 neighbouring bits.
INLINE uint4 with_fifth_bits(const uint4 nibbles, const uint bits) {
  const uint4 fours = (uint4)(bits, bits >> 4, bits >> 8, bits >> 12) & 15u;
  return (nibbles & EACH_BYTE(15)) | (fours * 0x02040810u & EACH_BYTE(16));
}

// scale 2, nibbles 16
INLINE run_t decode_q4_0(const block_t block, const int chunk, const int run) {
  return scaled(integers(nibbles_at(block, 2, run), 4, 8), half_at(block, 0), 0);
}

// scale 2, offset 2, nibbles 16
INLINE run_t decode_q4_1(const block_t block, const int chunk, const int run) {
  return scaled(integers(nibbles_at(block, 4, run), 4, 0), half_at(block, 0), half_at(block, 2));
}

// scale 2, fifth bits 4, nibbles 16
INLINE run_t decode_q5_0(const block_t block, const int chunk, const int run) {
  const uint4 fields = with_fifth_bits(nibbles_at(block, 6, run), short_at(block, 2 + 2 * run));
  return scaled(integers(fields, 5, 16), half_at(block, 0), 0);
}

// scale 2, offset 2, fifth bits 4, nibbles 16
INLINE run_t decode_q5_1(const block_t block, const int chunk, const int run) {
  const uint4 fields = with_fifth_bits(nibbles_at(block, 8, run), short_at(block, 4 + 2 * run));
  return scaled(integers(fields, 5, 0), half_at(block, 0), half_at(block, 2));
}

// scale 2, signed bytes 32
INLINE run_t decode_q8_0(const block_t block, const int chunk, const int run) {
  return scaled(signed_bytes(bytes_at(block, 2 + 16 * run)), half_at(block, 0), 0);
}

// Four chunks share 32 bytes, and each has two bits of every byte.
INLINE uint4 bit_pairs_at(const block_t block, const int at, const int chunk, const int run) {
  return bytes_at(block, at + 32 * (chunk >> 2) + 16 * run) >> (uint)(2 * (chunk & 3));
}

// each run's scale and minimum 16, bit pairs 64, scale of scales 2, scale of minima 2
INLINE run_t decode_q2_k(const block_t block, const int chunk, const int run) {
  const int factors = byte_at(block, 2 * chunk + run);
  const float scale = half_at(block, 80) * (factors & 15), minimum = half_at(block, 82) * (factors >> 4);
  return scaled(integers(bit_pairs_at(block, 16, chunk, run), 2, 0), scale, -minimum);
}

// third bits 32, bit pairs 64, the scales' low nibbles 8, their high bit pairs 4, scale of scales 2
INLINE run_t decode_q3_k(const block_t block, const int chunk, const int run) {
  const int low = byte_at(block, 96 + 2 * (chunk & 3) + run) >> (chunk & 4) & 15;
  const int high = byte_at(block, 104 + 2 * (chunk & 1) + run) >> (chunk & 6) & 3;
  const uint4 thirds = bytes_at(block, 16 * run) >> (uint)chunk << 2u & EACH_BYTE(4);
  const uint4 fields = (bit_pairs_at(block, 32, chunk, run) & EACH_BYTE(3)) | thirds;
  return scaled(integers(fields, 3, 4), half_at(block, 108) * ((low | high << 4) - 32), 0);
}

// The first 16 bytes of Q4_K and Q5_K: scale of scales 2, scale of minima 2, each chunk's 6-bit scale and minimum 12.
INLINE run_t scaled_by_header(const float16 numbers, const block_t block, const int chunk) {
  const uint first = byte_at(block, chunk), second = byte_at(block, 4 + chunk), third = byte_at(block, 8 + chunk);
  const int scale = chunk < 4 ? second & 63 : (third & 15) | (first >> 2 & 48);
  const int minimum = chunk < 4 ? third & 63 : third >> 4 | (second >> 2 & 48);
  return scaled(numbers, half_at(block, 0) * scale, -(half_at(block, 2) * minimum));
}

// Two chunks share 32 bytes, and each has one nibble of every byte.
INLINE uint4 shared_nibbles_at(const block_t block, const int at, const int chunk, const int run) {
  return nibbles_at(block, at + 32 * (chunk >> 1) + 16 * run, chunk & 1);
}

// header 16, nibbles 128
INLINE run_t decode_q4_k(const block_t block, const int chunk, const int run) {
  return scaled_by_header(integers(shared_nibbles_at(block, 16, chunk, run), 4, 0), block, chunk);
}

// header 16, fifth bits 32, nibbles 128
INLINE run_t decode_q5_k(const block_t block, const int chunk, const int run) {
  const uint4 fifths = bytes_at(block, 16 + 16 * run) >> (uint)chunk << 4u & EACH_BYTE(16);
  const uint4 fields = (shared_nibbles_at(block, 48, chunk, run) & EACH_BYTE(15)) | fifths;
  return scaled_by_header(integers(fields, 5, 0), block, chunk);
}

// nibbles 128, high bit pairs 64, each run's signed scale 16, scale of scales 2
INLINE run_t decode_q6_k(const block_t block, const int chunk, const int run) {
  const uint4 low = nibbles_at(block, 64 * (chunk >> 2) + 32 * (chunk & 1) + 16 * run, chunk >> 1 & 1);
  const uint4 fields = (low & EACH_BYTE(15)) | (bit_pairs_at(block, 128, chunk, run) << 4u & ~EACH_BYTE(15));
  return scaled(integers(fields, 6, 32), half_at(block, 208) * (char)byte_at(block, 192 + 2 * chunk + run), 0);
}

{% if FORMAT.table %}
// scale 2, nibbles 16
INLINE run_t decode_iq4_nl(const block_t block, const int chunk, const int run) {
  return scaled(looked_up(block, nibbles_at(block, 2, run)), half_at(block, 0), 0);
}

// scale of scales 2, the scales' high bit pairs 2, their low nibbles 4, nibbles 128
INLINE run_t decode_iq4_xs(const block_t block, const int chunk, const int run) {
  const int low = word_at(block, 4) >> 4 * chunk & 15, high = short_at(block, 2) >> 2 * chunk & 3;
  const float scale = half_at(block, 0) * ((low | high << 4) - 32);
  return scaled(looked_up(block, nibbles_at(block, 8 + 16 * chunk, run)), scale, 0);
}

// exponent 1, nibbles 16. The table is doubled, so the scale is 2^(exponent - 128).
INLINE run_t decode_mxfp4(const block_t block, const int chunk, const int run) {
  const uint exponent = byte_at(block, 0);
  const float scale = as_float(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
  return scaled(looked_up(block, nibbles_at(block, 1, run)), scale, 0);
}
{% endif %}
