{# matrix.cl's products with mma.sync: each warp loads its own operands, 16 x 16 at a time. #}
#define FIRST_HELD_ROW (ITEM / 32 * 16)
#define AWAIT(values, columns, pending)

INLINE void multiply(const shared_t memory, float scores[ROWS][COLUMNS], const shared_t held, const shared_t tile) {
  const int lane = ITEM % 32;
  EACH(r, ROWS) EACH(c, COLUMNS) scores[r][c] = 0;
  EACH(pass, PASSES) EACH(k, HEAD / 16) {
    uint a[4], b[4];
    const int slab = k / 4, chunk = k % 4 * 2;
    const shared_t own = held + SLAB(BLOCK, LEFT_PLANE(pass), slab) + CHUNK(lane % 16, chunk + lane / 16);
    const int row = lane / 16 * 8 + lane % 8;
    const shared_t rows = tile + SLAB(TILE, RIGHT_PLANE(pass), slab) + CHUNK(row, chunk + lane / 8 % 2);
    load_matrices(memory, a, own, false);
    EACH(n, TILE / 16) {
      load_matrices(memory, b, rows + n * 16 * ROW_BYTES, false);
      EACH(i, 2) mma(memory, scores[0] + n * 4 + i * 2, scores[1] + n * 4 + i * 2, a, b + i * 2);
    }
  }
}

INLINE void weigh(const shared_t memory, float sums[ROWS][SPAN / 4], fragments_t a, const shared_t tile,
                  const bool adds) {
  const int lane = ITEM % 32;
  if (!adds) EACH(r, ROWS) EACH(d, SPAN / 4) sums[r][d] = 0;
  EACH(pass, PASSES) EACH(k, TILE / 16) EACH(n, SPAN / 16) {
    uint b[4];
    const shared_t rows = tile + SLAB(TILE, RIGHT_PLANE(pass), n / 4) + k * 16 * ROW_BYTES;
    load_matrices(memory, b, rows + CHUNK(lane % 16, n % 4 * 2 + lane / 16), true);
    EACH(i, 2) mma(memory, sums[0] + n * 4 + i * 2, sums[1] + n * 4 + i * 2, a[LEFT_PLANE(pass)][k], b + i * 2);
  }
}
