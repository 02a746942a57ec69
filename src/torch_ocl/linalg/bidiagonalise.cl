{# Step k of A = Q B P^H. The update from the right, A -= x v^H, waits for the next step, which reads A anyway. #}
{% include "linalg/householder.cl" %}

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
{% if STEP == "reflector" %}
  {# A team finds the reflector of a column of A, or of a row that has been copied to a column. #}
  __global T* const column = OUTPUT(vector, matrix);
  subtract_multiple(column, ONE, INPUT(x, matrix) + k, is_waiting ? length : 0);
  SYNC();
  const R beta = make_reflector(column, length, OUTPUT(tau, matrix) + k, scratch);
  if (MEMBER == 0) band[matrix * band_strides[0]] = 0 - beta, column[0] = ONE;
{% elif STEP == "columns" %}
  {# A team updates one later column, reflects it, and copies its element of row k. #}
  const index_t j = k + 1 + DIVMOD(matrix, columns), length = columns.value + 1;
  __global T* const column = OUTPUT(a, matrix) + j * a_strides[2] + k;
  __global T* const in_row = OUTPUT(right, matrix) + k * right_strides[2] + j;
  subtract_multiple(column, k ? conjugate(in_row[-right_strides[2]]) : ZERO, INPUT(x, matrix) + k, k ? length : 0);
  SYNC();
  reflect(column, OUTPUT(a, matrix) + k * a_strides[2] + k, conjugate(INPUT(tau, matrix)[k]), length, scratch);
  if (MEMBER == 0) *in_row = conjugate(column[0]);
{% else %}
  {# A team gives STRIP rows of x = tau A v. #}
  const index_t start = DIVMOD(matrix, strips) * {{ STRIP }}, present = MIN({{ STRIP }}, length - start);
  __global const T* const rows = INPUT(a, matrix) + start;
  __global const T* const v = INPUT(vector, matrix);
  __global T* const out = OUTPUT(x, matrix) + k + 1 + start;
  const T factor = INPUT(tau, matrix)[k];
  {% if TEAM > 1 %}
  T sum = ZERO;
  const int row = MEMBER % {{ STRIP }};
  _Pragma("unroll 8") for (index_t j = MEMBER / {{ STRIP }}; j < length; j += TEAM / {{ STRIP }}) {
    sum += times(rows[j * a_strides[2] + MIN(row, present - 1)], v[j]);
  }
  scratch[MEMBER] = sum;
  SYNC();
  if (MEMBER < present) {
    for (int i = 1; i < TEAM / {{ STRIP }}; i++) sum += scratch[MEMBER + i * {{ STRIP }}];
    out[MEMBER] = times(factor, sum);
  }
  {% else %}
  for (index_t i = 0; i < present; i++) out[i] = ZERO;
  for (index_t j = 0; j < length; j++) subtract_multiple(out, -times(factor, v[j]), rows + j * a_strides[2], present);
  {% endif %}
{% endif %}
{% endcall %}
