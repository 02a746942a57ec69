{# A work-item multiplies one matrix's pivots. The exponent is kept apart, so only the result can overflow. #}
{% include "linalg/team.cl" %}

{% call kernel() %}
  BEGIN_TEAM(matrix);
  T direction = ONE;
  R mantissa = 1;
  int exponent = 0;
{% if lu %}
  for (index_t k = 0; k < size; k++) {
    const T pivot = INPUT(lu, matrix)[k * (lu_strides[1] + lu_strides[2])];
    const R magnitude = modulus(pivot);
    const T turn = magnitude > 0 ? {{ "pivot / magnitude" if IS_COMPLEX else "(pivot < 0 ? -ONE : ONE)" }} : ZERO;
    direction = times(direction, pivots[matrix * pivots_strides[0] + k] == k + 1 ? turn : -turn);
    int own, carried;
    mantissa = frexp(mantissa * frexp(magnitude, &own), &carried);
    exponent += own + carried;
  }
{% endif %}
  *OUTPUT(value, matrix) = direction * ldexp(mantissa, exponent);
  *OUTPUT(phase, matrix) = direction;
  logarithm[matrix] = log(2 * mantissa) + (exponent - 1) * log((R)2);
{% endcall %}
