{# Running sums of one number from each work-item of a group. #}
#define GROUP {{ local_size[0] }}
#define RAKE MIN(GROUP, 16)
#define GROUP_SUM_WORDS (GROUP + GROUP / RAKE)

// The sum over the earlier work-items, and that over all. A barrier must come before `words` is used again.
// Each of a few work-items scans RAKE numbers. Their total follows them, which also spreads the rakes over the banks.
INLINE uint2 group_sums(__local uint* const words, const int item, const uint own) {
  words[item + item / RAKE] = own;
  BARRIER();
  if (item < GROUP / RAKE) {
    uint sum = 0;
    EACH(k, RAKE) {
      const uint term = words[item * (RAKE + 1) + k];
      words[item * (RAKE + 1) + k] = sum;
      sum += term;
    }
    words[item * (RAKE + 1) + RAKE] = sum;
  }
  BARRIER();
  uint before = words[item + item / RAKE], total = 0;
  EACH(rake, GROUP / RAKE) {
    const uint term = words[rake * (RAKE + 1) + RAKE];
    before += rake < item / RAKE ? term : 0;
    total += term;
  }
  return (uint2)(before, total);
}
