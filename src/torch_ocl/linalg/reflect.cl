{# A team applies a run of reflectors to one column. #}
{% include "linalg/householder.cl" %}

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t column = DIVMOD(matrix, columns);
  for (index_t done = 0; done < steps; done++) {
    const index_t k = is_adjoint ? done : steps - 1 - done;
    const T factor = INPUT(tau, matrix)[k];
    reflect(OUTPUT(x, matrix) + column * x_strides[2] + k, INPUT(reflectors, matrix) + k * reflectors_strides[2] + k,
            is_adjoint ? conjugate(factor) : factor, rows - k, scratch);
  }
{% endcall %}
