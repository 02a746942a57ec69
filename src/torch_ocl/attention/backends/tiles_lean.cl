{# The products of tiles.cl where registers are few.

   Compilers would fill half of them with addresses and early loads. So the loops here stay rolled, addresses differ by
   constants, and they are worked out again for each tile, from `item`. #}
#undef ITEM
#define ITEM item
#define ROLLED _Pragma("nounroll")
#define IN_QUAD(i) UNROLL for (int i = 0; i < 4; i++)
// PoCL needs to see that it runs at least once, and Mesa aborts on a `do` loop with a pragma.
#define EACH_CHUNK(dim, width) ROLLED for (int dim = 0, goes_on = 1; goes_on; goes_on = (dim += CHUNK) < (width))

// A load without a branch serves all of an item's rows.
#define NEAREST_INNER_ROW(c) MIN(tile + INNER(c), inner_length - 1)
#define OR_ZERO(type, value, c) select((type)0, value, tile + INNER(c) < inner_length)
#define STATISTIC(name, c) OR_ZERO(name##_t, name[STATISTIC_OFFSET(head, inner_length) + NEAREST_INNER_ROW(c)], c)
#define NEAREST_BIAS(r, c) BIAS_OFFSET(bias, MIN(block + OUTER(r), outer_length - 1), NEAREST_INNER_ROW(c))
#define LOAD_BIASES(biases) EACH_SCORE(r, c) biases[r][c] = OR_ZERO(float, LOAD(bias, NEAREST_BIAS(r, c)), c)

// Mesa would pass a rows_t through scratch memory, so its fields go one by one.
#undef MAKE_ROWS
#define MAKE_ROWS(first, stride, plane_stride, count, width) first, stride, count, width
#define FIELDS(rows) rows##_first, rows##_stride, rows##_count, rows##_width
#define DECLARE_FIELDS(rows) \
  __global const query_stored* rows##_first, index_t rows##_stride, index_t rows##_count, index_t rows##_width

// Where a team's members read different rows, a swizzle puts eight neighbouring ones in different banks.
#define SWIZZLED_QUAD(row, quad) ((quad) ^ ((row) & 7))

INLINE void fetch(const uint item, __local float4* target, const int height, DECLARE_FIELDS(rows), const int first_dim,
                  const bool swizzles) {
  EACH(i, height / TEAMS) {
    const int step = i * TEAMS;
    float4 values = 0;
    if (TEAM < rows_count - step && MEMBER * 4 < rows_width - first_dim) {
      __global const query_stored* const same_for_all = rows_first + (step * rows_stride + first_dim);
      values = DECODE(4, query)(READ(4, query_stored, same_for_all + (TEAM * rows_stride + MEMBER * 4)));
    }
    target[TEAM * MEMBERS + (swizzles ? SWIZZLED_QUAD(TEAM + step % 8, MEMBER) : MEMBER) + i * ITEMS] = values;
  }
}

INLINE void multiply(const uint item, float scores[ROWS][COLUMNS], DECLARE_FIELDS(outer), DECLARE_FIELDS(inner),
                     __local float4* left, __local float4* right) {
  EACH(r, ROWS) EACH(c, COLUMNS) scores[r][c] = 0;
  EACH_CHUNK(first_dim, outer_width) {
    BARRIER();
    fetch(item, left, BLOCK, FIELDS(outer), first_dim, false);
    fetch(item, right, TILE, FIELDS(inner), first_dim, true);
    BARRIER();
    const int quads = {{ "MEMBERS" if fills_head else "MIN(outer_width - first_dim, CHUNK) / 4" }};
    ROLLED for (int quad = 0; quad < quads; quad++) {
      float4 b[COLUMNS];
      EACH(c, COLUMNS) b[c] = right[MEMBER * MEMBERS + SWIZZLED_QUAD(MEMBER, quad) + c * MEMBERS * MEMBERS];
      EACH(r, ROWS) {
        const float4 a = left[TEAM * MEMBERS + quad + r * ITEMS];
        IN_QUAD(i) EACH(c, COLUMNS) scores[r][c] += LANE(float, a, i) * LANE(float, b[c], i);
      }
    }
  }
}

// Mesa neither unrolls the loop over chunks nor indexes registers. So the sums rotate, and each chunk's come first.
INLINE void accumulate(const uint item, float sums[ROWS][DIMS], float scores[ROWS][COLUMNS], DECLARE_FIELDS(inner),
                       __local float4* left, __local float4* right) {
  BARRIER();
  EACH(r, ROWS) EACH(c, COLUMNS) ((__local float*)left)[OUTER(r) * TILE + INNER(c)] = scores[r][c];
  EACH_CHUNK(first_dim, HEAD) {
    fetch(item, right, TILE, FIELDS(inner), first_dim, false);
    BARRIER();
    float4 partial[ROWS];
    EACH(r, ROWS) partial[r] = 0;
    ROLLED for (int quad = 0; quad < TILE / 4; quad++) {
      float4 b[4];
      IN_QUAD(i) b[i] = right[(quad * 4 + i) * MEMBERS + MEMBER];
      EACH(r, ROWS) {
        const float4 a = left[OUTER(r) * (TILE / 4) + quad];
        IN_QUAD(i) partial[r] += LANE(float, a, i) * b[i];
      }
    }
    EACH(r, ROWS) {
      IN_QUAD(i) LANE(float, partial[r], i) += sums[r][i];
      UNROLL for (int d = 4; d < DIMS; d++) sums[r][d - 4] = sums[r][d];
      IN_QUAD(i) sums[r][DIMS - 4 + i] = LANE(float, partial[r], i);
    }
    BARRIER();
  }
}

#define MULTIPLY(scores, outer, inner) \
  multiply(item, scores, OUTER_ROWS(outer), INNER_ROWS(inner, head, tile), left, right)
#define ACCUMULATE(sums, scores, inner) accumulate(item, sums, scores, INNER_ROWS(inner, head, tile), left, right)
