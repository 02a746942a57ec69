{# Factors a panel of `width` columns, whose corner lies on the diagonal at row `start`. #}
{% include "linalg/team.cl" %}

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t part = DIVMOD(matrix, parts);
  int first_bad = 0;
{% if TEAM > 1 %}
  // A member has one row. Every team factors the corner again, which saves a launch, and then has its own rows below.
  // The columns move down one register in each step, so that the loop needs no unrolling.
#define LEAF {{ LEAF }}
  __local T columns[4 * LEAF];
  const index_t row = MEMBER < LEAF ? MEMBER : part * (TEAM - LEAF) + MEMBER;
  const bool stores = row < rows && (MEMBER >= LEAF || part == 0);
  T values[LEAF];
  R diagonal = 0;
  UNROLL for (int j = 0; j < LEAF; j++) {
    values[j] = row < rows && j <= row ? INPUT(a, matrix)[j * a_strides[2] + row] : ZERO;
  }
  for (int k = 0; k < width; k++) {
    __local T* const column = columns + k % 2 * 2 * LEAF;
    if (MEMBER < 2 * LEAF) column[MEMBER] = MEMBER < LEAF ? values[0] : ZERO;
    SYNC();
    const R square = real_part(column[k]);
    if (!(square > 0) && !first_bad) first_bad = start + k + 1;
    // Every step waits for this, and a division or an exact root takes several times as long.
    const R scale = first_bad ? 1 : rsqrt(square);
    const T value = values[0] * scale, factor = value * scale;
    if (row == k) diagonal = square;
    else if (stores) OUTPUT(out, matrix)[k * out_strides[2] + row] = value;
    UNROLL for (int j = 1; j < LEAF; j++) values[j - 1] = values[j] - times(factor, conjugate(column[k + j]));
  }
  if (stores && row < width) {
    OUTPUT(out, matrix)[row * out_strides[2] + row] = from_real(diagonal > 0 ? sqrt(diagonal) : diagonal);
  }
{% else %}
  // A lone work-item works in place, on the corner alone.
  __global T* const corner = OUTPUT(out, matrix);
  for (int k = 0; k < width; k++) {
    __global T* const column = corner + k * out_strides[2];
    for (int j = 0; j < k; j++) {
      __global const T* const earlier = corner + j * out_strides[2] + k;
      subtract_multiple(column + k, conjugate(earlier[0]), earlier, width - k);
    }
    const R square = real_part(column[k]);
    if (!(square > 0) && !first_bad) first_bad = start + k + 1;
    const R root = first_bad ? 1 : sqrt(square);
    column[k] = from_real(first_bad ? square : root);
    for (int i = k + 1; i < width; i++) column[i] /= root;
  }
{% endif %}
  if (MEMBER == 0 && part == 0 && !(start && info[matrix])) info[matrix] = first_bad;
{% endcall %}
