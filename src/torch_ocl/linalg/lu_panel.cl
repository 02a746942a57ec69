{# As lu.cl, for a panel that fits in the team's registers. A row stays with its member and only changes its `place`.
   The columns move down one register in each step, so that the loop needs no unrolling. #}
{% include "linalg/team.cl" %}
#define COLUMNS {{ COLUMNS }}
#define EACH_ROW(h) UNROLL for (int h = 0; h < {{ HELD }}; h++)
#define EACH_COLUMN(c) UNROLL for (int c = 0; c < COLUMNS; c++)
#define VALUE(h, c) values[(h) * COLUMNS + (c)]

{% call kernel() %}
  BEGIN_TEAM(matrix);
  __local T pivot_row[COLUMNS];
  __local int chosen;
  __global T* const panel = OUTPUT(a, matrix) + start * a_strides[2];
  const int width = end - start;
  T values[{{ HELD }} * COLUMNS];
  int places[{{ HELD }}], first_zero = 0;
  EACH_ROW(h) {
    const int row = start + h * TEAM + MEMBER;
    places[h] = row < rows ? row : -1;
    EACH_COLUMN(c) VALUE(h, c) = row < rows && c < width ? panel[c * a_strides[2] + row] : ZERO;
  }
  for (int k = start; k < end; k++) {
    R best = -1;
    int row = INT_MAX;
    EACH_ROW(h) {
      const R size = pivot_size(VALUE(h, 0));
      const bool is_candidate = pivoting ? places[h] >= k : places[h] == k;
      if (is_candidate && (size > best || (size == best && places[h] < row))) best = size, row = places[h];
    }
    if (MEMBER == 0) chosen = INT_MAX;
    if (team_max(best, scratch) == best) atomic_min(&chosen, row);
    SYNC();
    row = chosen;
    EACH_ROW(h) {
      if (places[h] == row) EACH_COLUMN(c) pivot_row[c] = c < end - k ? VALUE(h, c) : ZERO;
      places[h] = places[h] == row ? k : places[h] == k ? row : places[h];
    }
    if (MEMBER == 0) pivots[matrix * pivots_strides[0] + k] = row + 1;
    SYNC();

    const T pivot = pivot_row[0];
    const bool is_zero = one_norm(pivot) == 0;
    if (is_zero && !first_zero) first_zero = k + 1;
    EACH_ROW(h) {
      T leaving = VALUE(h, 0);
      EACH_COLUMN(c) if (c) VALUE(h, c - 1) = VALUE(h, c);
      if (places[h] > k && !is_zero) {
        leaving = over(leaving, pivot);
        EACH_COLUMN(c) if (c) VALUE(h, c - 1) -= times(leaving, pivot_row[c]);
      }
      VALUE(h, COLUMNS - 1) = leaving;
    }
  }
  EACH_ROW(h) EACH_COLUMN(c) {
    const int column = c + width - COLUMNS;
    if (places[h] >= 0 && column >= 0) panel[column * a_strides[2] + places[h]] = VALUE(h, c);
  }
  if (MEMBER == 0 && !(start && info[matrix])) info[matrix] = first_zero;
{% endcall %}
