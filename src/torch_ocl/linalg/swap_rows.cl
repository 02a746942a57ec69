{# A work-item makes a range of row swaps in one column. #}
{% include "linalg/team.cl" %}

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  index_t column = DIVMOD(matrix, columns);
  if (column >= skipped[0]) column += skipped[1];
  __global T* const values = OUTPUT(x, matrix) + column * x_strides[2];
  for (index_t k = steps[0]; k != steps[1]; k += steps[2]) {
    const int pivot = pivots[matrix * pivots_strides[0] + k * pivots_strides[1]];
    if (pivot < 1 || pivot > rows) {
      RAISE(bad_pivot);
      return;
    }
    const T held = values[k * x_strides[1]];
    values[k * x_strides[1]] = values[(pivot - 1) * x_strides[1]];
    values[(pivot - 1) * x_strides[1]] = held;
  }
{% endcall %}
