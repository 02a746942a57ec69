{% call kernel_for_each("i") %}
  index_t matrix = i;
  const index_t column = DIVMOD(matrix, columns);
  const index_t row = DIVMOD(matrix, rows);
  const index_t at = matrix * strides[0] + row * strides[1] + column * strides[2];
  const bool is_kept = column - row >= lowest && column - row <= highest;
  UNROLL for (int part = 0; part < {{ parts }}; part++) {
    out[i * {{ parts }} + part] = is_kept ? x[at * {{ parts }} + part] : 0;
  }
{% endcall %}
