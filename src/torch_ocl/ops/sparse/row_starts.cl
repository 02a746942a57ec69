{# For each row, the number of entries that lie in earlier rows. #}
{% call kernel_for_each("row") %}
  index_t low = 0, high = entries;
  while (low < high) {
    const index_t middle = (low + high) / 2;
    if (LOAD(rows, middle * stride) < row) low = middle + 1;
    else high = middle;
  }
  STORE(starts, row, low);
{% endcall %}
