// XMX's one matrix call, as cl_intel_subgroup_matrix_multiply_accumulate defines it. Lane l has column l of the right
// operand and of the sums, and of the left operand's eight rows, k = 2l and 2l + 1 at 8 lanes, or k = l at 16.
float8 __attribute__((overloadable, convergent, noinline)) PRODUCT(OPERAND left, int8 right, float8 sums) {
  const ushort16 column = as_ushort16(right);
  _Pragma("unroll 1") for (int k = 0; k < 16; k++) {
#if WIDTH == 8
    const ushort16 pairs = as_ushort16(intel_sub_group_shuffle(left, k / 2));
    const ushort8 rows = k % 2 ? pairs.odd : pairs.even;
#else
    const ushort8 rows = as_ushort8(intel_sub_group_shuffle(as_int4(left), k));
#endif
    sums += VALUES(8)(rows) * VALUES(1)(column[k]);
  }
  return sums;
}
