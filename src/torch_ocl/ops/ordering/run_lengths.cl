{# The last element of each run of equals in a sorted row gets the number of the others. All other elements get 0. #}
{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t column = DIVMOD(row, length);
  const sorted_t value = LOAD(sorted, item);
  #define IS_EQUAL(back) ((back) <= column && LOAD(sorted, item - (back)) == value)
  index_t others = 0;
  if (column + 1 == length.value || LOAD(sorted, item + 1) != value) {
    index_t step = 1;
    for (; IS_EQUAL(others + step); step *= 2) others += step;
    for (step /= 2; step; step /= 2) others += IS_EQUAL(others + step) ? step : 0;
  }
  out[item] = others;
{% endcall %}
