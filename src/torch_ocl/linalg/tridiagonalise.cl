{# Step k of A = Q T Q^H. Each step's update A -= v w^H + w v^H waits for the next, which reads A anyway. #}
{% include "linalg/householder.cl" %}

{% if STEP == "sweep" %}
// Updates x, and gives the sum of conj(x) * next.
INLINE T update_and_multiply(__global T* x, __global const T* v, const T v_factor, __global const T* w,
                             const T w_factor, __global const T* next, const index_t n, __local T* scratch) {
  index_t done = 0;
  T sum = ZERO;
#if WIDTH > 1
  wide_t sums = 0;
  for (; done + WIDTH <= n; done += WIDTH) {
    const wide_t updated = WIDE(x + done) - (v_factor * WIDE(v + done) + w_factor * WIDE(w + done));
    SET_WIDE(x + done, updated);
    sums += updated * WIDE(next + done);
  }
  sum = sum_of_lanes(sums);
#endif
  SHARE_BUNCHES(i, done, n) {
    T updated[BUNCH];
    EACH_OF_BUNCH(b) {
      const index_t at = PLACE(i, b, n);
      updated[b] = x[at] - (times(v_factor, v[at]) + times(w_factor, w[at]));
      const T term = times(conjugate(updated[b]), next[at]);
      sum += IS_PRESENT(i, b, n) ? term : ZERO;
    }
    EACH_OF_BUNCH(b) if (IS_PRESENT(i, b, n)) x[i + b * TEAM] = updated[b];
  }
  return team_sum(sum, scratch);
}
{% endif %}

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
{% if STEP == "reflector" %}
  {# A team finishes w and column k, and finds the column's reflector. #}
  const index_t n = size - k;
  __global T* const column = OUTPUT(a, matrix) + k * a_strides[2] + k;
  __global const T* const v = column - (k ? a_strides[2] : 0);
  __global const T* const product = INPUT(y, matrix) + k;
  const T factor = k ? OUTPUT(tau, matrix)[k - 1] : ZERO;
  const T along = from_real(real_part(inner_product(v, product, k ? n : 0, scratch)) * squared_modulus(factor) / 2);
  const T first = k ? times(factor, product[0]) - along : ZERO;
  SHARE(i, 0, k ? n : 0) {
    const T value = times(factor, product[i]) - times(along, v[i]);
    column[i] -= times(v[i], conjugate(first)) + value;
    OUTPUT(w, matrix)[k + i] = value;
  }
  SYNC();
  if (MEMBER == 0) diagonal[matrix * size + k] = real_part(column[0]);
  if (n == 1) return;
  const R beta = make_reflector(column + 1, n - 1, OUTPUT(tau, matrix) + k, scratch);
  if (MEMBER == 0) beside[matrix * size + k] = beta, column[1] = ONE;
{% else %}
  {# A team updates one later column, and gives its element of y = A v for the new v. #}
  const index_t j = k + 1 + DIVMOD(matrix, columns);
  __global T* const rest = OUTPUT(a, matrix) + k + 1;
  __global const T* const next = rest + k * a_strides[2];
  __global const T* const v = k ? next - a_strides[2] : next;
  __global const T* const other = k ? INPUT(w, matrix) + k + 1 : next;
  const T v_factor = k ? conjugate(other[j - k - 1]) : ZERO, w_factor = k ? conjugate(v[j - k - 1]) : ZERO;
  __global T* const column = rest + j * a_strides[2];
  const T sum = update_and_multiply(column, v, v_factor, other, w_factor, next, columns.value, scratch);
  if (MEMBER == 0) OUTPUT(y, matrix)[j] = sum;
{% endif %}
{% endcall %}
