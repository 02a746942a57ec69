{# What the tiled back ends begin with. #}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
#define TILE_M {{ TILE_M }}
#define TILE_N {{ TILE_N }}
#define TILE_K {{ TILE_K }}
#define a_TILE TILE_M
#define b_TILE TILE_N

// Which tile a number stands for. Tiles go in bands of eight rows, so that those in flight share operands in cache.
// A slice is one split of one matrix.
#define FIND_TILE(number) \
  const index_t slice = (number) / (tiles_m * tiles_n); \
  const index_t in_slice = (number) - slice * tiles_m * tiles_n; \
  const index_t band = in_slice / (8 * tiles_n); \
  const index_t in_band = in_slice - band * 8 * tiles_n; \
  const index_t band_rows = min((index_t)8, tiles_m - band * 8); \
  const index_t a_first = (band * 8 + in_band % band_rows) * TILE_M; \
  const index_t b_first = in_band / band_rows * TILE_N; \
  const index_t matrix = slice / splits; \
  const index_t split_step = (slice - matrix * splits) * steps_per_split; \
  const index_t first_step = split_step + stretch[0]; \
  const index_t end_step = min(steps, split_step + stretch[1])

// Splits add to one result atomically, or else each has a result of its own.
#define RESULT_INDEX {{ "matrix" if EPILOGUE.is_atomic else "slice" }}
