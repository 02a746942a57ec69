{# A work-item solves for WIDTH columns of x, in place. An upper triangle is a lower one, read from its far end. #}
{% include "linalg/team.cl" %}
#define COEFFICIENT(i, j) \
  (conjugates ? conjugate(corner[(i) * down + (j) * across]) : corner[(i) * down + (j) * across])

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t column = DIVMOD(matrix, strips) * WIDTH;
  const index_t start = upper ? rows - 1 : 0, direction = upper ? -1 : 1;
  const index_t down = direction * a_strides[1], across = direction * a_strides[2], next = direction * x_strides[1];
  __global const T* const corner = INPUT(a, matrix) + start * (a_strides[1] + a_strides[2]);
  __global T* const unknowns = OUTPUT(x, matrix) + start * x_strides[1] + column * x_strides[2];
{% if device.is_gpu %}
  T values[{{ MOST_ROWS }}];
  UNROLL for (int i = 0; i < {{ MOST_ROWS }}; i++) values[i] = i < rows ? unknowns[i * next] : ZERO;
  {% for i in range(MOST_ROWS) %}
  if ({{ i }} >= rows) return;
  UNROLL for (int j = 0; j < {{ i }}; j++) values[{{ i }}] -= times(COEFFICIENT({{ i }}, j), values[j]);
  if (!unit) values[{{ i }}] = over(values[{{ i }}], COEFFICIENT({{ i }}, {{ i }}));
  unknowns[{{ i }} * next] = values[{{ i }}];
  {% endfor %}
{% else %}
  const int present = MIN(WIDTH, columns - column);
  union { {{ "T" if IS_COMPLEX else "wide_t" }} whole; T each[WIDTH]; } values[{{ MOST_ROWS }}];
  for (int i = 0; i < rows; i++) values[i].whole = 0;
  for (int c = 0; c < present; c++) {
    for (int i = 0; i < rows; i++) values[i].each[c] = unknowns[i * next + c * x_strides[2]];
  }
  for (int j = 0; j < rows; j++) {
    const {{ "T" if IS_COMPLEX else "wide_t" }} known = unit ? values[j].whole : over(values[j].whole, COEFFICIENT(j, j));
    values[j].whole = known;
    for (int i = j + 1; i < rows; i++) values[i].whole -= times(COEFFICIENT(i, j), known);
  }
  for (int c = 0; c < present; c++) {
    for (int i = 0; i < rows; i++) unknowns[i * next + c * x_strides[2]] = values[i].each[c];
  }
{% endif %}
{% endcall %}
