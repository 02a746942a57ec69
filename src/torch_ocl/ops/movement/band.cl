{# Keeps the diagonals from `lowest` to `highest`. A GPU's work-item takes an element, and a CPU's a row. #}
{% call kernel_for_each("item") %}
  index_t matrix = item;
{% if device.is_gpu %}
  const index_t column = DIVMOD(matrix, columns), i = item;
  const index_t row = DIVMOD(matrix, rows);
  {
{% else %}
  const index_t row = DIVMOD(matrix, rows);
  for (long column = 0, i = item * columns.value; column < columns.value; column++, i++) {
{% endif %}
    const index_t at = matrix * strides[0] + row * strides[1] + column * strides[2];
    const bool is_kept = column - row >= lowest && column - row <= highest;
    UNROLL for (int part = 0; part < {{ parts }}; part++) {
      out[i * {{ parts }} + part] = is_kept ? x[at * {{ parts }} + part] : 0;
    }
  }
{% endcall %}
