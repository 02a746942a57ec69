{# A work-item diagonalises one tiny matrix in its registers. For the SVD it makes the columns orthogonal. #}
{% include "linalg/team.cl" %}
#define N {{ SIZE }}
#define EACH_INDEX(i) UNROLL for (int i = 0; i < N; i++)
#define A(row, column) elements[(column) * N + (row)]
#define U(row, column) left[(column) * N + (row)]
#define V(row, column) right[(column) * N + (row)]
#define TINY ldexp((R)1, 26 - LARGEST_EXPONENT)
// (x, y) = (c x - conj(s) y, s x + conj(c) y)
#define ROTATE(x, y, c, s) { \
  const T held = x; \
  x = times(c, held) - times(conjugate(s), y), y = times(s, held) + times(conjugate(c), y); \
}

{% call kernel() %}
  BEGIN_TEAM(matrix);
  T elements[N * N], right[N * N];
  R largest = 0, found[N];
  bool is_finite = true;
  EACH_INDEX(j) EACH_INDEX(i) {
    const bool is_mirrored = {{ "false" if IS_SVD else "i < j" }};
    const T given = INPUT(a, matrix)[(is_mirrored ? j : i) * a_strides[1] + (is_mirrored ? i : j) * a_strides[2]];
    A(i, j) = is_mirrored != conjugates ? conjugate(given) : given;
{% if not IS_SVD %}
    if (i == j) A(i, j) = from_real(real_part(given));
{% endif %}
    V(i, j) = from_real(i == j);
    largest = MAX(largest, one_norm(A(i, j)));
    is_finite &= one_norm(A(i, j)) < INFINITY;
  }
  is_bad[matrix] = !is_finite;
  const R unit = unit_for(largest), boost = 0x1p40f;  // so that small elements' squares stay in range too
  EACH_INDEX(j) EACH_INDEX(i) A(i, j) = A(i, j) * unit * boost;

  bool has_turned = is_finite;
  for (int sweep = 0; sweep < 16 && has_turned; sweep++) {
    has_turned = false;
{% for p in range(SIZE) %}
  {% for q in range(p + 1, SIZE) %}
    {
      const int p = {{ p }}, q = {{ q }};
    {% if IS_SVD %}
      R alpha = 0, beta = 0;
      T gamma = ZERO;
      EACH_INDEX(i) {
        alpha += squared_modulus(A(i, p)), beta += squared_modulus(A(i, q));
        gamma += times(conjugate(A(i, p)), A(i, q));
      }
    {% else %}
      const R alpha = real_part(A(p, p)), beta = real_part(A(q, q));
      const T gamma = A(p, q);
    {% endif %}
      const R size = modulus(gamma), sum = ABS(alpha) + ABS(beta);
      if (size > EPSILON * (sqrt(ABS(alpha)) * sqrt(ABS(beta)) + EPSILON * EPSILON * sum) + TINY) {
        const R zeta = (beta - alpha) / (2 * size);
        const R root = ABS(zeta) < 1 / EPSILON ? sqrt(1 + zeta * zeta) : ABS(zeta);
        const R tangent = (zeta < 0 ? -1 : 1) / (ABS(zeta) + root), cosine = 1 / sqrt(1 + tangent * tangent);
        const T c = from_real(cosine), s = gamma / size * (cosine * tangent);
        EACH_INDEX(i) {
          ROTATE(A(i, p), A(i, q), c, s);
          ROTATE(V(i, p), V(i, q), c, s);
        }
    {% if not IS_SVD %}
        EACH_INDEX(i) A(p, i) = conjugate(A(i, p)), A(q, i) = conjugate(A(i, q));
        A(p, p) = from_real(alpha - tangent * size), A(q, q) = from_real(beta + tangent * size);
        A(p, q) = A(q, p) = ZERO;
    {% endif %}
        has_turned = true;
      }
    }
  {% endfor %}
{% endfor %}
  }

  EACH_INDEX(j) {
{% if IS_SVD %}
    R squares = 0;
    EACH_INDEX(i) squares += squared_modulus(A(i, j));
    found[j] = sqrt(squares);
{% else %}
    found[j] = real_part(A(j, j));
{% endif %}
  }
  EACH_INDEX(p) EACH_INDEX(q) {
    const bool swaps = p < q && found[q] {{ ">" if IS_SVD else "<" }} found[p];
    SWAP_IF(swaps, R, found[p], found[q]);
    EACH_INDEX(i) {
      SWAP_IF(swaps, T, A(i, p), A(i, q));
      SWAP_IF(swaps, T, V(i, p), V(i, q));
    }
  }
  EACH_INDEX(j) values[matrix * N + j] = found[j] / boost / unit;

{% if IS_SVD %}
  // U comes from a QR factorisation of the columns, so it is unitary whatever their rank.
  T left[N * N];
  EACH_INDEX(j) EACH_INDEX(i) U(i, j) = from_real(i == j);
  EACH_INDEX(p) {
    EACH_INDEX(q) {
      const R squares = squared_modulus(A(p, p)) + squared_modulus(A(q, p));
      if (p < q && squares > TINY) {
        const T c = A(p, p) / sqrt(squares), s = -A(q, p) / sqrt(squares);
        EACH_INDEX(i) {
          ROTATE(A(p, i), A(q, i), conjugate(c), s);
          ROTATE(U(i, p), U(i, q), c, conjugate(s));
        }
      }
    }
    const R size = modulus(A(p, p));
    EACH_INDEX(i) OUTPUT(u, matrix)[p * N + i] = size > TINY ? times(U(i, p), A(p, p) / size) : U(i, p);
  }
{% endif %}
  EACH_INDEX(j) EACH_INDEX(i) OUTPUT(v, matrix)[j * N + i] = V(i, j);
{% endcall %}
