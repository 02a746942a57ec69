{# Splits a source whose neighbours are rows. A 64 x 64 tile turns in local memory, so both sides move whole lines. #}
{% from "gemm/loaders/planes.cl" import locate_row, write_planes with context %}

{% call kernel() %}
  __local float tile[64][64 + 1];
  const int item = get_local_id(0);
  index_t first_row = get_group_id(0);
  const index_t first_column = 64 * DIVMOD(first_row, tiles_across);
  first_row *= 64;

  {{ locate_row("min(first_row + item % 64, rows - 1)") }}
  source_stored bits[16];
  UNROLL for (int i = 0; i < 16; i++) {
    const index_t column = first_column + item / 64 + 4 * i;
    bits[i] = column < length ? source[start + column * step] : 0;
  }
  UNROLL for (int i = 0; i < 16; i++) tile[item / 64 + 4 * i][item % 64] = DECODE(1, source)(bits[i]);
  BARRIER();

  UNROLL for (int half_tile = 0; half_tile < 2; half_tile++) {
    const int row = item / 8 + 32 * half_tile;
    const int column = item % 8 * 8;
    if (first_row + row < rows && first_column + column < length) {
      float8 left;
      UNROLL for (int i = 0; i < 8; i++) LANE(float, left, i) = tile[column + i][row];
      {{ write_planes("(first_row + row)", "first_column + column") }}
    }
  }
{% endcall %}
