// Whether a random number of 63 bits is below the threshold. Its low 32 are drawn only if the high ones tie.
INLINE int4 four_trials(const philox_t philox, const ulong subsequence, const ulong threshold) {
  const uint4 high = philox_words(philox, subsequence, 0) >> 1;
  const uint limit = threshold >> 32;
  int4 is_below = high < limit;
  if ((high.x == limit) | (high.y == limit) | (high.z == limit) | (high.w == limit)) {
    is_below |= (high == limit) & (philox_words(philox, subsequence, 1) < (uint)threshold);
  }
  return is_below & 1;
}
