{# A work-item fills a run of one column. The fills are those of matrices.py. #}
{% include "linalg/team.cl" %}
enum { FILL_ZERO, FILL_ONE, FILL_SAME, FILL_MIRROR, FILL_REAL, FILL_SIGN };

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t start = DIVMOD(matrix, runs) * {{ RUN }};
  const index_t column = DIVMOD(matrix, columns);
  const index_t below = fills[0], on = fills[1], above = fills[2];
  for (index_t row = start; row < MIN(start + {{ RUN }}, rows); row++) {
    const index_t fill = row > column ? below : row == column ? on : above;
    T value = from_real(fill == FILL_ONE ? 1 : 0);
{% if source %}
    __global const T* const given = INPUT(source, matrix);
    if (fill == FILL_MIRROR) value = conjugate(given[column * source_strides[1] + row * source_strides[2]]);
    else if (fill >= FILL_SAME) value = given[row * source_strides[1] + column * source_strides[2]];
    if (fill == FILL_REAL) value = from_real(real_part(value));
    if (fill == FILL_SIGN) value = from_real(real_part(value) < 0 ? -1 : 1);
{% endif %}
{% if factors %}
    value = times(INPUT(factors, matrix)[row], value);
{% endif %}
    OUTPUT(out, matrix)[row * out_strides[1] + column * out_strides[2]] = value;
  }
{% endcall %}
