{# Which tile a number stands for. Tiles go in bands of eight rows, so that those in flight share operands in cache. #}
{% macro find_tile(number) %}
  const index_t slice = ({{ number }}) / (tiles_m * tiles_n);  // one split of one matrix
  const index_t in_slice = ({{ number }}) - slice * tiles_m * tiles_n;
  const index_t band = in_slice / (8 * tiles_n);
  const index_t in_band = in_slice - band * 8 * tiles_n;
  const index_t band_rows = min((index_t)8, tiles_m - band * 8);
  const index_t a_first = (band * 8 + in_band % band_rows) * {{ TILE_M }};
  const index_t b_first = in_band / band_rows * {{ TILE_N }};
  const index_t matrix = slice / splits;
  const index_t split_step = (slice - matrix * splits) * steps_per_split;
  const index_t first_step = split_step + stretch[0];
  const index_t end_step = min(steps, split_step + stretch[1]);
{% endmacro %}
