{# Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011). #}
// Four random words: block `draw` of one of 2^64 subsequences. A launch's Philox(counters) allows draw < counters.
INLINE uint4 philox_words(const philox_t state, const ulong subsequence, const uint draw) {
  const ulong counter = state.offset + draw;
  uint a = counter, b = counter >> 32, c = subsequence, d = subsequence >> 32;
  uint key_low = state.seed, key_high = state.seed >> 32;
  UNROLL for (int step = 0; step < 10; step++) {
    const ulong first = (ulong)0xD2511F53u * a;
    const ulong second = (ulong)0xCD9E8D57u * c;
    a = (uint)(second >> 32) ^ b ^ key_low;
    b = second;
    c = (uint)(first >> 32) ^ d ^ key_high;
    d = first;
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
  return (uint4)(a, b, c, d);
}
