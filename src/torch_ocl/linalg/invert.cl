{# A work-item inverts one tiny matrix in its registers, by elimination with partial pivoting on [A I]. #}
{% include "linalg/team.cl" %}
#define N {{ SIZE }}
#define EACH_INDEX(i, count) UNROLL for (int i = 0; i < (count); i++)
#define A(row, column) elements[(column) * N + (row)]

{% call kernel() %}
  BEGIN_TEAM(matrix);
  T elements[2 * N * N];
  EACH_INDEX(j, N) EACH_INDEX(i, N) {
    A(i, j) = INPUT(a, matrix)[i * a_strides[1] + j * a_strides[2]];
    A(i, N + j) = from_real(i == j);
  }
  int first_zero = 0;
  EACH_INDEX(k, N) {
    EACH_INDEX(i, N) {
      const bool swaps = i > k && pivot_size(A(i, k)) > pivot_size(A(k, k));
      EACH_INDEX(j, 2 * N) SWAP_IF(swaps, T, A(k, j), A(i, j));
    }
    if (one_norm(A(k, k)) == 0 && !first_zero) first_zero = k + 1;
    EACH_INDEX(i, N) if (i > k) {
      const T multiplier = over(A(i, k), A(k, k));
      EACH_INDEX(j, 2 * N) if (j > k) A(i, j) -= times(multiplier, A(k, j));
    }
  }
  EACH_INDEX(j, N) EACH_INDEX(done, N) {
    const int k = N - 1 - done;
    const T value = over(A(k, N + j), A(k, k));
    EACH_INDEX(i, N) if (i < k) A(i, N + j) -= times(A(i, k), value);
    OUTPUT(x, matrix)[j * N + k] = value;
  }
  info[matrix] = first_zero;
{% endcall %}
