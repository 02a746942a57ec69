{# matrix.cl's products on any matrix unit: each loads its own operands, 16 x 16 at a time. #}
#define FIRST_OUTER_ROW (ITEM / LANES * 16)
#define AWAIT(values, columns, pending)
#define AWAIT_TILES AWAIT_ALL_COPIES

// Adds to the 16 columns of `values` from `16 * block` on.
{% if matrix_unit.c.slots("row") == 1 %}
#define ADD_PRODUCT(values, block, a, b) \
  EACH(part, 16 / UNIT_N) unit_multiply(unit, values[0] + SHARE(16 * (block)) + part * C_COUNT, a, b + part * B_WORDS)
{% else %}
#define ADD_PRODUCT(values, block, a, b) \
  EACH(part, 16 / UNIT_N) { \
    const int first = (16 / UNIT_N * (block) + part) * C_COUNT; \
    float c[C_COUNT]; \
    EACH(i, C_COUNT) c[i] = FLAT(values, first + i); \
    unit_multiply(unit, c, a, b + part * B_WORDS); \
    EACH(i, C_COUNT) FLAT(values, first + i) = c[i]; \
  }
{% endif %}

INLINE void multiply(const unit_t unit, float scores[ROWS][COLUMNS], const shared_t outer, const shared_t tile) {
  EACH(r, ROWS) EACH(c, COLUMNS) scores[r][c] = 0;
  EACH(pass, PASSES) EACH(k, HEAD / 16) {
    uint a[A_WORDS], b[16 / UNIT_N * B_WORDS];
    const int slab = k / 4, chunk = k % 4 * 2;
    load_a(a, local_address(outer) + SLAB(BLOCK, LEFT_PLANE(pass), slab), ROW_BYTES, chunk, false);
    EACH(n, TILE / 16) {
      const local_t rows = local_address(tile) + (SLAB(TILE, RIGHT_PLANE(pass), slab) + n * 16 * ROW_BYTES);
      load_b(b, rows, ROW_BYTES, chunk, false);
      ADD_PRODUCT(scores, n, a, b);
    }
  }
  EACH(r, ROWS) EACH(c, COLUMNS) COMPUTE_NOW(scores[r][c]);
}

INLINE void multiply_pv(const unit_t unit, float sums[ROWS][SPAN_DIMS], fragments_t a, const shared_t tile,
                        const bool adds) {
  if (!adds) EACH(r, ROWS) EACH(d, SPAN_DIMS) sums[r][d] = 0;
  EACH(pass, PASSES) EACH(k, TILE / 16) EACH(n, SPAN / 16) {
    uint b[16 / UNIT_N * B_WORDS];
    const local_t rows = local_address(tile) + (SLAB(TILE, RIGHT_PLANE(pass), n / 4) + k * 16 * ROW_BYTES);
    load_b(b, rows, ROW_BYTES, n % 4 * 2, true);
    ADD_PRODUCT(sums, n, a[LEFT_PLANE(pass)][k], b);
    if (n % 2) EACH(i, 2) COMPUTE_NOW(sums[0][SHARE(16 * (n - i))]);
  }
}
