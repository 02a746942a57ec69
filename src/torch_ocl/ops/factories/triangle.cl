// Elements in rows of 1, 2, ... `height` elements, each cut off at `columns`.
INLINE long staircase(const long height, const long columns) {
  const long sloping = clamp(height, 0l, columns);
  return sloping * (sloping + 1) / 2 + max(height - columns, 0l) * columns;
}

{% call kernel_for_each("cell") %}
  index_t row = cell;
  const index_t column = DIVMOD(row, columns);
  if (column - row {{ "<=" if is_upper else ">" }} offset) return;
  {% if is_upper %}
  const long position = cell - (staircase(row + 1 + offset, columns.value) - staircase(offset, columns.value));
  {% else %}
  const long position = staircase(row + offset, columns.value) - staircase(offset, columns.value) + column;
  {% endif %}
  STORE(out, position, (out_t)row);
  STORE(out, listed + position, (out_t)column);
{% endcall %}
