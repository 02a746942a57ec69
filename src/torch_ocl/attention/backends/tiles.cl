{# The back end for any GPU: fp32 multiply-adds on tiles in local memory.

   Work-items form teams of MEMBERS that share outer rows. A head passes through local memory in chunks of one float4
   for each member, so its size costs only registers:

     left   BLOCK x chunk of the outer rows, or BLOCK x TILE of scores
     right  TILE x chunk of the inner rows #}
{% macro definitions() %}
{% include "attention/backends/gpu.cl" %}
#define MEMBERS {{ tiling.members }}
#define TEAMS (ITEMS / MEMBERS)
#define MEMBER ((int)((uint)get_local_id(0) % MEMBERS))
#define TEAM ((int)((uint)get_local_id(0) / MEMBERS))
#define CHUNK (4 * MEMBERS)
#define ROWS (BLOCK / TEAMS)
#define COLUMNS (TILE / MEMBERS)
#define DIMS (HEAD / MEMBERS)
#define RUN 4
#define OUTER(r) (TEAM + (r) * TEAMS)
#define INNER(c) (MEMBER + (c) * MEMBERS)
#define DIM(d) ((d) / 4 * CHUNK + MEMBER * 4 + (d) % 4)
#define IS_ROW_LEADER (MEMBER == 0)
#define AWAIT_SCORES(scores, pending)
#define AWAIT_SUMS(sums)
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

INLINE void combine(float values[ROWS], __local float4* scratch, const bool takes_max) {
  BARRIER();
  EACH(r, ROWS) ((__local float*)scratch)[OUTER(r) * MEMBERS + MEMBER] = values[r];
  BARRIER();
  EACH(r, ROWS) {
    __local const float4* quads = scratch + OUTER(r) * (MEMBERS / 4);
    float4 all = quads[0];
    EACH(i, MEMBERS / 4 - 1) all = takes_max ? fmax(all, quads[i + 1]) : all + quads[i + 1];
    values[r] = takes_max ? fmax(fmax(all.x, all.y), fmax(all.z, all.w)) : (all.x + all.y) + (all.z + all.w);
  }
}

#define MULTIPLY(scores, outer, inner) \
  multiply(scores, OUTER_ROWS(outer), INNER_ROWS(inner, head, tile), left, right)
#define ACCUMULATE(sums, scores, inner) accumulate(sums, scores, INNER_ROWS(inner, head, tile), left, right)
#define ROW_MAX(values) combine(values, left, true)
#define ROW_SUM(values) combine(values, left, false)
{% endmacro %}

{% macro start() %}
  __local float4 left[BLOCK * (TILE > CHUNK ? TILE : CHUNK) / 4], right[TILE * CHUNK / 4];
{% endmacro %}

{% macro advance() %}{% endmacro %}
