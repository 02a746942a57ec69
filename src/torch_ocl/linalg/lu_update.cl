{# A team brings one column up to date with a factored panel: it swaps the rows, and eliminates right of the panel. #}
{% include "linalg/swaps.cl" %}
#define COLUMNS {{ COLUMNS }}
#define EACH_ROW(h) UNROLL for (int h = 0; h < {{ HELD }}; h++)
#define ROW(h) (start + (h) * TEAM + MEMBER)

{% call kernel() %}
  BEGIN_TEAM(item);
  __local int partners[TEAM / 2];
  __local T known[COLUMNS];
  index_t matrix = item;
  const index_t place = first_column + DIVMOD(matrix, columns);
  const int width = end - start;
  const bool is_right = place >= start;
  __global const T* const panel = INPUT(a, matrix) + start * a_strides[2];
  __global T* const column = OUTPUT(a, matrix) + (is_right ? place + width : place) * a_strides[2];

  const int partner = pivots[matrix * pivots_strides[0] + start + MIN(MEMBER / 2, width - 1)] - 1;
  T multipliers[{{ HELD }} * COLUMNS], values[{{ HELD }}];
  EACH_ROW(h) UNROLL for (int k = 0; k < COLUMNS; k++) {
    multipliers[h * COLUMNS + k] = is_right && ROW(h) < rows && k < width ? panel[k * a_strides[2] + ROW(h)] : ZERO;
  }
  swap_run(column, 1, start, 1, width, partner, partners);
  SYNC();
  EACH_ROW(h) values[h] = is_right && ROW(h) < rows ? column[ROW(h)] : ZERO;
  EACH(k, COLUMNS) {
    if (MEMBER == k) known[k] = values[0];
    SYNC();
    EACH_ROW(h) if (k < width && ROW(h) > start + k) values[h] -= times(multipliers[h * COLUMNS + k], known[k]);
  }
  EACH_ROW(h) if (is_right && ROW(h) < rows) column[ROW(h)] = values[h];
{% endcall %}
