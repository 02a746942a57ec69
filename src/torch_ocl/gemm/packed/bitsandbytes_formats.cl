{# The decoding functions of bitsandbytes' weights. A block is one chunk, and its scale lies in the sides. #}
{% if FORMAT.table %}
// nibbles 16, of which each byte's high one comes first
INLINE run_t decode_{{ FORMAT.name }}(const block_t block, const int chunk, const int run, SIDES) {
#pragma OPENCL FP_CONTRACT OFF
  const index_t at = DIVIDE(flat_chunk, scale_chunks);
  {% if "absmax_code" in FORMAT.sides %}
  const float scale = (float)LOAD(absmax_code, absmax[at]) * (float)LOAD(outer_absmax, at >> 8) +
                      (float)LOAD(absmax_offset, 0);
  {% else %}
  const float scale = LOAD(absmax, at);
  {% endif %}
  {% if device.is_gpu %}
  const uint4 bytes = bytes_at(block, 0);
  const uint2 own = run ? bytes.hi : bytes.lo;
  return scaled(looked_up(block, (uint4)(own >> 4u, own)).s08192a3b4c5d6e7f, scale, 0);
  {% else %}
  const uint8 places = (uint8)(4, 0, 12, 8, 20, 16, 28, 24);
  const uint8 first = word_at(block, 8 * run), second = word_at(block, 8 * run + 4);
  return scaled((float16)(eight_looked_up(first >> places), eight_looked_up(second >> places)), scale, 0);
  {% endif %}
}
{% else %}
// signed bytes 32
INLINE run_t decode_int8_rows(const block_t block, const int chunk, const int run, SIDES) {
  return scaled(signed_bytes(bytes_at(block, 16 * run)), (float)LOAD(absmax, row) * (1.0f / 127), 0);
}
{% endif %}
