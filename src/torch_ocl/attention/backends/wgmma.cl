{# matrix.cl's products with Hopper's wgmma: four warps work as one on 64 held rows, and read local memory directly.
   The products run on until AWAIT. #}
#define FIRST_HELD_ROW (same_in_warp(ITEM / 128) * 64)
#define PIN_ALL(values, columns) EACH(r, ROWS) EACH(c, columns) PIN(values[r][c])
#define AWAIT(values, columns, pending) \
  AWAIT_PRODUCTS(pending); \
  PIN_ALL(values, columns)

// A descriptor's low word has the address and the step between slabs, in chunks.
INLINE uint describe(const shared_t memory, const shared_t tile) {
  return (shared_address(memory, tile) & 0x3ffff) >> 4 | TILE * ROW_BYTES >> 4 << 16;
}
// Its high word has the step between groups of eight rows, and the kind of swizzle.
#define DESCRIPTOR(low, offset) upsample(1u << 30 | 8 * ROW_BYTES >> 4, (low) + ((offset) >> 4))

INLINE void multiply(const shared_t memory, float scores[ROWS][COLUMNS], const shared_t held, const shared_t tile) {
  uint left = describe(memory, held), right = describe(memory, tile);
  PIN_BITS(left);  // or every descriptor of the block would stay in registers from tile to tile
  BEGIN_PRODUCTS();
  EACH(pass, PASSES) EACH(k, HEAD / 16) {
    const ulong a = DESCRIPTOR(left, SLAB(BLOCK, LEFT_PLANE(pass), k / 4) + k % 4 * 32);
    const ulong b = DESCRIPTOR(right, SLAB(TILE, RIGHT_PLANE(pass), k / 4) + k % 4 * 32);
    wgmma_rows_by_rows(memory, scores, a, b, pass || k);
  }
  COMMIT_PRODUCTS();
}

INLINE void weigh(const shared_t memory, float sums[ROWS][SPAN / 4], fragments_t a, const shared_t tile,
                  const bool adds) {
  const uint right = describe(memory, tile);
  if (adds) PIN_ALL(sums, SPAN / 4);
  EACH(plane, PLANES) EACH(k, TILE / 16) EACH(i, 4) PIN_BITS(a[plane][k][i]);
  BEGIN_PRODUCTS();
  EACH(pass, PASSES) EACH(k, TILE / 16) {
    const ulong b = DESCRIPTOR(right, SLAB(TILE, RIGHT_PLANE(pass), 0) + k * 16 * ROW_BYTES);
    wgmma_registers_by_columns(memory, sums, a[LEFT_PLANE(pass)][k], b, adds || pass || k);
  }
  COMMIT_PRODUCTS();
}
