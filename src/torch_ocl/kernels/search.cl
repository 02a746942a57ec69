{# A binary search of a sorted row for each value. `goes_right` compares the row's `middle` element with `value`.
   `answer` may use `low`, the count of elements that the search passed, and `column`, the value's own position. #}
{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t column = DIVMOD(row, columns);
  const index_t start = row * length;
  const values_t value = LOAD(values, item);
  index_t low = 0;
  for (index_t high = length; low < high;) {
    const index_t at = (low + high) >> 1;
    const values_t middle = LOAD(sorted, start + at);
    if ({{ goes_right }}) low = at + 1;
    else high = at;
  }
  STORE(out, item, {{ answer }});
{% endcall %}
