{# Moves each group of rows to where grouped_matmul.py's `_spread_start` puts it, and writes zeros in between. #}
#define WIDTH {{ WIDTH }}
#define END(group) MIN((index_t)ends[group], length)
#define SPREAD_START(group, start) ((start) + (start) / 8 + 16 * (group))

{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t column = WIDTH * DIVMOD(row, vectors);
  index_t group = 0, start = 0;
  for (index_t beyond = groups; beyond - group > 1;) {
    const index_t middle = (group + beyond) / 2, middle_start = END(middle - 1);
    if (SPREAD_START(middle, middle_start) <= row) group = middle, start = middle_start;
    else beyond = middle;
  }
  const index_t source = start + (row - SPREAD_START(group, start));
  VECTOR(x_stored, WIDTH) bits = 0;
  if (source < END(group)) bits = READ(WIDTH, x_stored, x + source * strides[0] + column * strides[1]);
  WRITE(WIDTH, out_stored, out + row * pitch + column, bits);
{% endcall %}
