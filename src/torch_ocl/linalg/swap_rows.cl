{# A team makes `count` row swaps in one column. #}
{% include "linalg/team.cl" %}
#define ROW(step) (first + (step) * direction)
#define PIVOT(step) pivots[matrix * pivots_strides[0] + ROW(step) * pivots_strides[1]]

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  index_t column = DIVMOD(matrix, columns);
  if (column >= skipped[0]) column += skipped[1];
  __global T* const values = OUTPUT(x, matrix) + column * x_strides[2];
{% if TEAM > 1 %}
  // Two members serve each swap of a run. Each finds which element ends up in its row, by undoing the run.
  __local int partners[TEAM / 2];
  for (index_t done = 0; done < count; done += TEAM / 2) {
    const int present = MIN(TEAM / 2, count - done), own = MIN(MEMBER / 2, present - 1), pivot = PIVOT(done + own);
    const bool is_valid = pivot >= 1 && pivot <= rows;
    if (!is_valid) RAISE(bad_pivot);
    const int target = MEMBER % 2 && is_valid ? pivot - 1 : ROW(done + own);
    if (MEMBER % 2) partners[MEMBER / 2] = target;
    SYNC();
    int source = target;
    for (int step = present - 1; step >= 0; step--) {
      source = source == ROW(done + step) ? partners[step] : source == partners[step] ? ROW(done + step) : source;
    }
    const T value = values[source * x_strides[1]];
    SYNC();
    if (source != target) values[target * x_strides[1]] = value;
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
