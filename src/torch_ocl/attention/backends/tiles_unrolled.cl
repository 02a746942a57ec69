{# The products of tiles.cl where registers are ample. It takes at least eight teams. #}
#define LOAD_BIASES LOAD_EACH_BIAS
#define STATISTIC(name, c) READ_STATISTIC(name, tile + INNER(c))

// Where a float4 lies. Eight neighbouring rows put it in different banks.
#define SLOT(row, quad, quads) ((row) * (quads) + ((quad) ^ ((row) & 7)))

INLINE void fetch(__local float4* target, const int height, const rows_t rows, const int first_dim) {
  const int dim = first_dim + MEMBER * 4;
  EACH(i, height / TEAMS) {
    const int row = TEAM + i * TEAMS;
    float4 values = 0;
    if (row < rows.count && dim < rows.width) {
      values = DECODE(4, query)(READ(4, query_stored, rows.first + row * rows.stride + dim));
    }
    target[SLOT(TEAM, MEMBER, MEMBERS) + i * ITEMS] = values;
  }
}

INLINE void multiply(float scores[ROWS][COLUMNS], const rows_t outer, const rows_t inner, __local float4* left,
                     __local float4* right) {
  EACH(r, ROWS) EACH(c, COLUMNS) scores[r][c] = 0;
  // PoCL needs to see that it runs at least once, and Mesa aborts on a `do` loop with a pragma.
  _Pragma("nounroll") for (int first_dim = 0, goes_on = 1; goes_on; goes_on = (first_dim += CHUNK) < outer.width) {
    BARRIER();
    fetch(left, BLOCK, outer, first_dim);
    fetch(right, TILE, inner, first_dim);
    BARRIER();
    _Pragma("unroll 2") for (int quad = 0; quad < MEMBERS; quad++) {
      float4 b[COLUMNS];
      EACH(c, COLUMNS) b[c] = right[SLOT(MEMBER, quad, MEMBERS) + c * MEMBERS * MEMBERS];
      EACH(r, ROWS) {
        const float4 a = left[SLOT(TEAM, quad, MEMBERS) + r * ITEMS];
        EACH(c, COLUMNS) scores[r][c] += a.x * b[c].x;
        EACH(c, COLUMNS) scores[r][c] += a.y * b[c].y;
        EACH(c, COLUMNS) scores[r][c] += a.z * b[c].z;
        EACH(c, COLUMNS) scores[r][c] += a.w * b[c].w;
      }
    }
  }
}

INLINE void accumulate(float sums[ROWS][DIMS], float scores[ROWS][COLUMNS], const rows_t inner,
                       __local float4* left, __local float4* right) {
  BARRIER();
  EACH(r, ROWS) EACH(c, COLUMNS) {
    __local float* quad = (__local float*)(left + SLOT(TEAM, INNER(c) / 4, TILE / 4) + r * TEAMS * TILE / 4);
    quad[MEMBER % 4] = scores[r][c];
  }
  EACH(chunk, HEAD / CHUNK) {
    fetch(right, TILE, inner, chunk * CHUNK);
    BARRIER();
    float4 partial[ROWS];
    EACH(r, ROWS) partial[r] = 0;
    _Pragma("unroll 2") for (int quad = 0; quad < TILE / 4; quad++) {
      float4 b[4];
      EACH(i, 4) b[i] = right[SLOT(quad * 4 + i, MEMBER, MEMBERS)];
      EACH(r, ROWS) {
        const float4 a = left[SLOT(TEAM, quad, TILE / 4) + r * TEAMS * TILE / 4];
        partial[r] += a.x * b[0];
        partial[r] += a.y * b[1];
        partial[r] += a.z * b[2];
        partial[r] += a.w * b[3];
      }
    }
    EACH(r, ROWS) EACH(i, 4) sums[r][chunk * 4 + i] += LANE(float, partial[r], i);
    BARRIER();
  }
}

#define MULTIPLY(scores, outer, inner) \
  multiply(scores, OUTER_ROWS(outer), INNER_ROWS(inner, head, tile), left, right)
#define ACCUMULATE(sums, scores, inner) accumulate(sums, scores, INNER_ROWS(inner, head, tile), left, right)
