{# A team factors the columns from `start` to `end` of one matrix, and swaps rows in those alone. #}
{% include "linalg/team.cl" %}

{% call kernel() %}
  BEGIN_TEAM(matrix);
  __global T* const whole = OUTPUT(a, matrix);
  const index_t leading = a_strides[2];
  int first_zero = start ? info[matrix] : 0;
  for (index_t k = start; k < end; k++) {
    __global T* const column = whole + k * leading;
    R best = -1;
    int row = k;
    SHARE(i, k, pivoting ? rows : k) {
      const R size = pivot_size(column[i]);
      if (size > best) best = size, row = i;
    }
    const R largest = team_max(best, scratch);
    row = team_min(best == largest ? row : INT_MAX, scratch);
    SHARE(j, start, end) {
      const T held = whole[j * leading + k];
      whole[j * leading + k] = whole[j * leading + row];
      whole[j * leading + row] = held;
    }
    if (MEMBER == 0) pivots[matrix * pivots_strides[0] + k] = row + 1;
    SYNC();

    const T pivot = column[k];
    const bool is_zero = one_norm(pivot) == 0;
    if (is_zero && !first_zero) first_zero = k + 1;
{% if TEAM > 1 %}
    SHARE(i, k + 1, rows) {
      const T multiplier = is_zero ? column[i] : over(column[i], pivot);
      column[i] = multiplier;
      // Four loads are under way before the first store, which might alias them for all that the compiler knows.
      for (index_t j = k + 1; j < end; j += 4) {
        T updated[4];
        UNROLL for (int c = 0; c < 4; c++) {
          const index_t at = MIN(j + c, end - 1) * leading;
          updated[c] = whole[at + i] - times(whole[at + k], multiplier);
        }
        UNROLL for (int c = 0; c < 4; c++) if (j + c < end) whole[(j + c) * leading + i] = updated[c];
      }
    }
    SYNC();
{% else %}
    if (!is_zero) divide_column(column + k + 1, pivot, rows - k - 1);
    for (index_t j = k + 1; j < end; j++) {
      subtract_multiple(whole + j * leading + k + 1, whole[j * leading + k], column + k + 1, rows - k - 1);
    }
{% endif %}
  }
  if (MEMBER == 0) info[matrix] = first_zero;
{% endcall %}
