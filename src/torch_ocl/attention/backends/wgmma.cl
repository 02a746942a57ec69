{# matrix.cl's products with Hopper's wgmma: four warps work as one on 64 outer rows, and read local memory directly.
   The products run on until AWAIT. #}
#define FIRST_OUTER_ROW (same_in_warp(ITEM / 128) * 64)
#define PIN_ALL(values, columns) EACH(r, ROWS) EACH(c, columns) PIN(values[r][c])
#define AWAIT(values, columns, pending) \
  AWAIT_PRODUCTS(pending); \
  PIN_ALL(values, columns)
#define AWAIT_TILES() \
  AWAIT_ALL_COPIES(); \
  PUBLISH_COPIES()

#define DESCRIBE(tile) DESCRIPTOR_LOW(unit, local_address(tile), TILE * ROW_BYTES)
#define DESCRIPTOR(low, offset) upsample(DESCRIPTOR_HIGH(ROW_BYTES), (low) + ((offset) >> 4))

INLINE void multiply(const unit_t unit, float scores[ROWS][COLUMNS], const shared_t outer, const shared_t tile) {
  uint left = DESCRIBE(outer), right = DESCRIBE(tile);
  float c[ROWS * COLUMNS];
  PIN_BITS(left);  // or every descriptor of the block would stay in registers from tile to tile
  BEGIN_PRODUCTS();
  EACH(pass, PASSES) EACH(k, HEAD / 16) {
    const ulong a = DESCRIPTOR(left, SLAB(BLOCK, LEFT_PLANE(pass), k / 4) + k % 4 * 32);
    const ulong b = DESCRIPTOR(right, SLAB(TILE, RIGHT_PLANE(pass), k / 4) + k % 4 * 32);
    wgmma_scores(unit, c, a, b, pass || k);
  }
  COMMIT_PRODUCTS();
  EACH(i, ROWS * COLUMNS) FLAT(scores, i) = c[i];
}

INLINE void multiply_pv(const unit_t unit, float sums[ROWS][SPAN_DIMS], fragments_t a, const shared_t tile,
                        const bool adds) {
  const uint right = DESCRIBE(tile);
  float c[ROWS * SPAN_DIMS];
  if (adds) {
    PIN_ALL(sums, SPAN_DIMS);
    EACH(i, ROWS * SPAN_DIMS) c[i] = FLAT(sums, i);
  }
  EACH(plane, PLANES) EACH(k, TILE / 16) EACH(i, A_WORDS) PIN_BITS(a[plane][k][i]);
  BEGIN_PRODUCTS();
  EACH(pass, PASSES) EACH(k, TILE / 16) {
    const ulong b = DESCRIPTOR(right, SLAB(TILE, RIGHT_PLANE(pass), 0) + k * 16 * ROW_BYTES);
    wgmma_sums(unit, c, a[LEFT_PLANE(pass)][k], b, adds || pass || k);
  }
  COMMIT_PRODUCTS();
  EACH(i, ROWS * SPAN_DIMS) FLAT(sums, i) = c[i];
}
