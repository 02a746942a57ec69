{# Picks a sorted row's lower median. NaNs, which are last, are either left out or make the first of them the result. #}
{% call kernel_for_each("row") %}
  const index_t start = row * length;
  index_t numbers = 0;
  for (index_t most = length; numbers < most;) {
    const index_t middle = (numbers + most) >> 1;
    const sorted_t value = LOAD(sorted, start + middle);
    if (value == value) numbers = middle + 1;
    else most = middle;
  }
  index_t rank = ((numbers ? numbers : length) - 1) >> 1;
  if (numbers < length && !skips_nan) rank = numbers;
  values[row] = sorted[start + rank];
  indices[row] = positions[start + rank];
{% endcall %}
