{# Float64 bit patterns in integer arithmetic, for devices without fp64. Everything rounds to nearest even. #}
#define FRACTION_MASK ((1ul << 52) - 1)
#define SIGN_MASK (1ul << 63)

// For 0 < shift < 64.
INLINE ulong shift_rounding(const ulong value, const int shift) {
  const ulong kept = value >> shift;
  const ulong rest = value - (kept << shift);
  const ulong tie = 1ul << (shift - 1);
  return kept + (rest > tie || (rest == tie && (kept & 1)));
}

// The pattern of magnitude * 2^exponent. The leading bit, and any carry from rounding, add to the exponent field.
INLINE ulong compose_float64(const bool is_negative, const ulong magnitude, const int exponent) {
  const ulong sign_bit = is_negative ? SIGN_MASK : 0;
  if (magnitude == 0) return sign_bit;
  const int leading = 63 - clz(magnitude);
  const ulong significand = leading > 52 ? shift_rounding(magnitude, leading - 52) : magnitude << (52 - leading);
  return sign_bit | (((ulong)(exponent + leading + 1022) << 52) + significand);
}

INLINE ulong float64_from_long(const long value) { return compose_float64(value < 0, abs(value), 0); }
INLINE ulong float64_from_ulong(const ulong value) { return compose_float64(false, value, 0); }

INLINE ulong float64_from_float(const float value) {
  const uint bits = as_uint(value);
  const int field = bits >> 23 & 0xff;
  const ulong fraction = bits & 0x7fffff;
  if (field == 0xff) return (ulong)(bits >> 31) << 63 | 0x7fful << 52 | fraction << 29;
  return compose_float64(bits >> 31, field ? fraction | 1 << 23 : fraction, max(field, 1) - 150);
}

INLINE float float_from_float64(const ulong bits) {
  const int field = (int)(bits >> 52 & 0x7ff) - 1023 + 127;
  const ulong significand = (bits & FRACTION_MASK) | 1ul << 52;
  const uint finite = ((uint)(max(field, 1) - 1) << 23) + shift_rounding(significand, clamp(30 - field, 29, 63));
  const bool is_nan = (bits & ~SIGN_MASK) > 0x7fful << 52;
  return as_float((uint)(bits >> 63) << 31 | (is_nan ? 0x7fc00000 : field >= 0xff ? 0x7f800000 : finite));
}

// Truncates. Beyond 64 bits it gives the lowest long, as x86 does.
INLINE long long_from_float64(const ulong bits) {
  const int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
  const ulong significand = (bits & FRACTION_MASK) | 1ul << 52;
  if (exponent < 0) return 0;
  if (exponent > 63) return LONG_MIN;
  const ulong magnitude = exponent > 52 ? significand << (exponent - 52) : significand >> (52 - exponent);
  return bits >> 63 ? 0 - magnitude : magnitude;
}

// By long division. The value is significand * 2^-shift, and the quotient 2^114 / significand.
INLINE ulong float64_reciprocal(const ulong bits) {
  const ulong sign_bit = bits & SIGN_MASK, magnitude = bits & ~SIGN_MASK, infinity = 0x7fful << 52;
  if (magnitude >= infinity) return magnitude == infinity ? sign_bit : bits;
  if (magnitude <= 1ul << 50) return sign_bit | infinity;
  const int field = magnitude >> 52, missing = field ? 0 : clz(magnitude) - 11;
  const ulong significand = field ? (bits & FRACTION_MASK) | 1ul << 52 : magnitude << missing;
  const int shift = 1075 - max(field, 1) + missing;
  ulong quotient = 0, rest = 1ul << 52;
  for (int digit = 0; digit < 63; digit++) {
    quotient = quotient << 1 | (rest >= significand);
    rest = (rest >= significand ? rest - significand : rest) << 1;
  }
  quotient |= rest != 0;
  if (magnitude > 0x7fdul << 52) return sign_bit | shift_rounding(quotient, -960 - shift);  // subnormal
  return compose_float64(sign_bit != 0, quotient, shift - 114);
}
