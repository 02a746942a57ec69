{# A work-item solves one column of one block, in place, and leaves its negation for the rows still to come. #}
{% call kernel_for_each("item") %}
  index_t matrix = item;
  const index_t column = DIVMOD(matrix, columns);
  const index_t first_x = matrix * x_stride + column;
  for (index_t done = 0; done < rows; done++) {
    const index_t row = upper ? rows - 1 - done : done;
    const index_t first_a = matrix * a_strides[0] + row * a_strides[1];
    const index_t first_known = upper ? row + 1 : 0;
    x_t value = x[first_x + row * columns.value];
    for (index_t known = first_known; known < first_known + done; known++) {
      value -= a[first_a + known * a_strides[2]] * x[first_x + known * columns.value];
    }
    if (!unitriangular) value /= a[first_a + row * a_strides[2]];
    x[first_x + row * columns.value] = value;
    negated[(matrix * rows + row) * columns.value + column] = -value;
  }
{% endcall %}
