{# A team solves for STRIP columns of x, in place. An upper triangle is a lower one, read from its far end. #}
{% include "linalg/team.cl" %}
#define STRIP {{ STRIP }}
#define COEFFICIENT(i, j) \
  (conjugates ? conjugate(corner[(i) * down + (j) * across]) : corner[(i) * down + (j) * across])
#define UNKNOWN(i, c) unknowns[(i) * next + (c) * x_strides[2]]

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t column = DIVMOD(matrix, strips) * STRIP;
  const int present = MIN(STRIP, columns - column);
  const index_t start = upper ? rows - 1 : 0, direction = upper ? -1 : 1;
  const index_t down = direction * a_strides[1], across = direction * a_strides[2], next = direction * x_strides[1];
  __global const T* const corner = INPUT(a, matrix) + start * (a_strides[1] + a_strides[2]);
  __global T* const unknowns = OUTPUT(x, matrix) + start * x_strides[1] + column * x_strides[2];
{% if TEAM > 1 %}
  // A member has one row. It fetches several coefficients at once, since each step would otherwise wait for memory.
#define AHEAD (64 / (int)sizeof(T))
  __local T coefficients[AHEAD * TEAM], known[2 * STRIP];
  const int i = MIN(MEMBER, rows - 1);
  T values[STRIP];
  UNROLL for (int c = 0; c < STRIP; c++) values[c] = UNKNOWN(i, MIN(c, present - 1));
  for (int k = 0; k < rows; k++) {
    if (k % AHEAD == 0) UNROLL for (int j = 0; j < AHEAD; j++) {
      coefficients[j * TEAM + MEMBER] = COEFFICIENT(i, MIN(k + j, i));
    }
    const T coefficient = coefficients[k % AHEAD * TEAM + MEMBER];
    if (MEMBER == k) UNROLL for (int c = 0; c < STRIP; c++) {
      known[k % 2 * STRIP + c] = values[c] = unit ? values[c] : over(values[c], coefficient);
    }
    SYNC();
    if (MEMBER > k) UNROLL for (int c = 0; c < STRIP; c++) values[c] -= times(coefficient, known[k % 2 * STRIP + c]);
  }
  UNROLL for (int c = 0; c < STRIP; c++) if (MEMBER < rows && c < present) UNKNOWN(i, c) = values[c];
{% elif STRIP == 1 %}
  for (int i = 0; i < rows; i++) {
    T value = UNKNOWN(i, 0);
    for (int j = 0; j < i; j++) value -= times(COEFFICIENT(i, j), UNKNOWN(j, 0));
    UNKNOWN(i, 0) = unit ? value : over(value, COEFFICIENT(i, i));
  }
{% else %}
  union { wide_t whole; T each[STRIP]; } values[{{ MOST_ROWS }}];
  for (int i = 0; i < rows; i++) values[i].whole = 0;
  for (int c = 0; c < present; c++) {
    for (int i = 0; i < rows; i++) values[i].each[c] = UNKNOWN(i, c);
  }
  for (int j = 0; j < rows; j++) {
    const wide_t known = unit ? values[j].whole : values[j].whole / COEFFICIENT(j, j);
    values[j].whole = known;
    for (int i = j + 1; i < rows; i++) values[i].whole -= COEFFICIENT(i, j) * known;
  }
  for (int c = 0; c < present; c++) {
    for (int i = 0; i < rows; i++) UNKNOWN(i, c) = values[i].each[c];
  }
{% endif %}
{% endcall %}
