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
  __local R roots[LEAF];
  const index_t row = MEMBER < LEAF ? MEMBER : part * (TEAM - LEAF) + MEMBER;
  const bool stores = row < rows && (MEMBER >= LEAF || part == 0);
  T values[LEAF];
  UNROLL for (int j = 0; j < LEAF; j++) {
    values[j] = row < rows && j <= row ? INPUT(a, matrix)[j * a_strides[2] + row] : ZERO;
  }
  for (int k = 0; k < width; k++) {
    __local T* const column = columns + k % 2 * 2 * LEAF;
    if (MEMBER < 2 * LEAF) column[MEMBER] = MEMBER < LEAF ? values[0] : ZERO;
    SYNC();
    const R square = real_part(column[k]);
    if (!(square > 0) && !first_bad) first_bad = start + k + 1;
    if (MEMBER == 0) roots[k] = square;
    const T leaving = values[0], factor = (first_bad || row <= k ? ZERO : leaving) / (first_bad ? 1 : square);
    UNROLL for (int j = 1; j < LEAF; j++) values[j - 1] = values[j] - times(factor, conjugate(column[k + j]));
    values[LEAF - 1] = leaving;
  }
  // No step needs a square root, so they are taken here, all at once.
  SYNC();
  const int good = first_bad ? first_bad - start - 1 : width;
  if (MEMBER < good) roots[MEMBER] = sqrt(roots[MEMBER]);
  SYNC();
  UNROLL for (int j = 0; j < LEAF; j++) {
    const int k = j + width - LEAF;
    if (!stores || k < 0) continue;
    const T value = values[j] / (k < good ? roots[k] : 1);
    OUTPUT(out, matrix)[k * out_strides[2] + row] = row == k ? from_real(roots[k]) : value;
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
