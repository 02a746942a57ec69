{# A team factors one block on the diagonal, which begins at row `start`. Each column is finished in its turn. #}
{% include "linalg/team.cl" %}

{% call kernel() %}
  BEGIN_TEAM(matrix);
  __global T* const whole = OUTPUT(a, matrix);
  const index_t leading = a_strides[2];
  int first_bad = start ? info[matrix] : 0;
  for (index_t k = 0; k < size; k++) {
    __global T* const column = whole + k * leading;
    SHARE(i, k, size) {
      T value = column[i];
      for (index_t j = 0; j < k; j++) value -= times(whole[j * leading + i], conjugate(whole[j * leading + k]));
      column[i] = value;
    }
    SYNC();
    const R square = real_part(column[k]);
    if (!(square > 0) && !first_bad) first_bad = start + k + 1;
    SYNC();
    const R root = first_bad ? 1 : sqrt(square);
    SHARE(i, k, size) column[i] = i > k ? column[i] / root : from_real(first_bad ? square : root);
    SYNC();
  }
  if (MEMBER == 0) info[matrix] = first_bad;
{% endcall %}
