{# A team factors one narrow panel. #}
{% include "linalg/householder.cl" %}

{% call kernel() %}
  BEGIN_TEAM(matrix);
  __global T* const factors = OUTPUT(tau, matrix);
  for (index_t k = 0; k < columns; k++) {
    __global T* const column = OUTPUT(a, matrix) + k * a_strides[2];
    for (index_t j = 0; j < k; j++) {
      reflect(column + j, OUTPUT(a, matrix) + j * a_strides[2] + j, conjugate(factors[j]), rows - j, scratch);
    }
    const R beta = make_reflector(column + k, rows - k, factors + k, scratch);
    if (MEMBER == 0) column[k] = from_real(beta);
  }
{% endcall %}
