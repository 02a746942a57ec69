{# Brings tiles of 16-bit planes into local memory for matrix units. The kernel defines LOADERS, and numbers them
   `loader`.

   A stage holds each plane of a's tile, then of b's. A tile keeps the order of its operand's memory, in swizzled lines
   of up to 128 bytes: one line for each row, or one for each k and 64 rows. #}
#define PLANES {{ PLANES }}
#define STAGES {{ STAGES }}
#define STAGE_BYTES (2 * PLANES * (TILE_M + TILE_N) * TILE_K)
#define a_PLANE(plane) ((plane) * (2 * TILE_M * TILE_K))
#define b_PLANE(plane) (a_PLANE(PLANES) + (plane) * (2 * TILE_N * TILE_K))
#define LINE_BYTES(x) (x##_ALONG_ROWS ? 128 : 2 * TILE_K)
#define LINE_AT(x, row, k) (x##_ALONG_ROWS ? (row) / 64 * (128 * TILE_K) + (k) * 128 : (row) * (2 * TILE_K))
#define IN_LINE(x, row, k) (x##_ALONG_ROWS ? (row) % 64 : (k))
#define BYTE_AT(x, row, k) SWIZZLED(LINE_AT(x, row, k) + IN_LINE(x, row, k) * 2, LINE_BYTES(x))

// Together the loaders cover WIDE rows at once, and DEEP k where a line holds one k. Each repeats that.
#define DEEP MIN(LOADERS / 8, TILE_K)
#define WIDE(x) (x##_ALONG_ROWS ? LOADERS / DEEP * 8 : LOADERS * 8 / TILE_K)
#define OWN_ROWS(x) MAX(1, x##_TILE / WIDE(x))
#define OWN_KS(x) (x##_ALONG_ROWS ? TILE_K / DEEP : 1)
#define OWN_ROW(x, i) \
  ((x##_ALONG_ROWS ? loader % 8 * 8 + loader / (8 * DEEP) * 64 : loader / (TILE_K / 8)) + (i) * WIDE(x))
#define OWN_K(x, j) (x##_ALONG_ROWS ? loader / 8 % DEEP + (j) * DEEP : loader % (TILE_K / 8) * 8)
#define IS_LOADER(x) (WIDE(x) <= x##_TILE || OWN_ROW(x, 0) < x##_TILE)

#define LOCATE_OWN_ROWS(x) \
  LOCATE_MATRIX(x, matrix); \
  place_t x##_places[OWN_ROWS(x)]; \
  UNROLL for (int i = 0; i < OWN_ROWS(x); i++) LOCATE_ROW(x, x##_places[i], x##_first + OWN_ROW(x, i))

#define LOAD_TILE(x, stage, step) \
  UNROLL for (int j = 0; j < OWN_KS(x) && IS_LOADER(x); j++) { \
    place_t k; \
    LOCATE_COLUMN(x, k, (step) * TILE_K + OWN_K(x, j)); \
    UNROLL for (int i = 0; i < OWN_ROWS(x); i++) { \
      const bool exists = EXISTS(x, x##_places[i], k); \
      const index_t at = exists ? OFFSET(x, x##_places[i], k) : 0; \
      const local_t target = \
          (stage) + BYTE_AT(x, OWN_ROW(x, 0), OWN_K(x, 0)) + (i * (2 * WIDE(x) * TILE_K) + j * (128 * DEEP)); \
      UNROLL for (int plane = 0; plane < PLANES; plane++) { \
        copy_16_bytes(target + x##_PLANE(plane), x + plane * (long)x##_plane_stride + at, exists); \
      } \
    } \
  }
{% if not matrix_unit.copies_in_background %}

// LOAD_TILE in two halves. In between, the chunks are on their way to registers, and the units multiply.
#define DECLARE_CHUNKS(x) uint x##_chunks[OWN_KS(x)][OWN_ROWS(x)][PLANES][4]

#define FETCH_TILE(x, step) \
  UNROLL for (int j = 0; j < OWN_KS(x); j++) { \
    place_t k; \
    LOCATE_COLUMN(x, k, (step) * TILE_K + OWN_K(x, j)); \
    UNROLL for (int i = 0; i < OWN_ROWS(x); i++) { \
      const bool exists = EXISTS(x, x##_places[i], k) & IS_LOADER(x) & (step) < end_step; \
      const index_t at = exists ? OFFSET(x, x##_places[i], k) : 0; \
      UNROLL for (int plane = 0; plane < PLANES; plane++) { \
        load_16_bytes(x##_chunks[j][i][plane], x + plane * (long)x##_plane_stride + at, exists); \
      } \
    } \
  }

#define STORE_TILE(x, stage) \
  if (IS_LOADER(x)) EACH(j, OWN_KS(x)) EACH(i, OWN_ROWS(x)) EACH(plane, PLANES) { \
    const int from_first = i * (2 * WIDE(x) * TILE_K) + j * (128 * DEEP) + x##_PLANE(plane); \
    store_local_4((stage) + BYTE_AT(x, OWN_ROW(x, 0), OWN_K(x, 0)) + from_first, x##_chunks[j][i][plane]); \
  }
{% endif %}
