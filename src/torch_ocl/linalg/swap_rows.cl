{# A team makes `count` row swaps in one column. #}
{% include "linalg/swaps.cl" %}
#define ROW(step) (first + (step) * direction)
#define PIVOT(step) pivots[matrix * pivots_strides[0] + ROW(step) * pivots_strides[1]]

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  index_t column = DIVMOD(matrix, columns);
  if (column >= skipped[0]) column += skipped[1];
  __global T* const values = OUTPUT(x, matrix) + column * x_strides[2];
{% if TEAM > 1 %}
  __local int partners[TEAM / 2];
  for (index_t done = 0; done < count; done += TEAM / 2) {
    const int present = MIN(TEAM / 2, count - done), own = done + MIN(MEMBER / 2, present - 1), pivot = PIVOT(own);
    const bool is_valid = pivot >= 1 && pivot <= rows;
    if (!is_valid) RAISE(bad_pivot);
    swap_run(values, x_strides[1], ROW(done), direction, present, is_valid ? pivot - 1 : ROW(own), partners);
  }
{% else %}
  for (index_t step = 0; step < count; step++) {
    const int pivot = PIVOT(step);
    if (pivot < 1 || pivot > rows) {
      RAISE(bad_pivot);
      return;
    }
    SWAP_IF(true, T, values[ROW(step) * x_strides[1]], values[(pivot - 1) * x_strides[1]]);
  }
{% endif %}
{% endcall %}
