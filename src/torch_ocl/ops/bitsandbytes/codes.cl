{# Blockwise quantisation: a value over its block's largest magnitude, as the index of the nearest code. #}

INLINE float larger_magnitude(const float peak, const float x) {
  const float magnitude = as_float(as_uint(x) & 0x7fffffffu);
  return magnitude > peak || magnitude != magnitude ? magnitude : peak;
}

// bitsandbytes divides in a last block that is not whole, and multiplies in the others.
INLINE float normalised(const float x, const float peak, const bool is_whole) {
  const float divisor = peak < 1e-38f ? 1e-38f : peak;
  const float y = peak == 0 ? 0 : is_whole ? x * (1 / divisor) : x / divisor;
  return y < -1 ? -1 : y > 1 ? 1 : y;
}

{# Of 256 rising codes. A tie takes the lower, and NaN the last. #}
{% if code_space is defined %}
INLINE uchar nearest_code({{ code_space }} const float* code, const float y) {
  int low = 0;
  UNROLL for (int span = 128; span > 0; span /= 2) {
    low += y <= (code[low + span - 1] + code[low + span]) * 0.5f ? 0 : span;
  }
  return low;
}
{% endif %}
