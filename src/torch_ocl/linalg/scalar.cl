{# T is a real or complex number, and R its real part. Complex tensors arrive as pairs of reals. #}
{% set is_double = (PART | c_type) == "double" %}
typedef {{ PART | c_type }} R;
#define EPSILON {{ "DBL_EPSILON" if is_double else "FLT_EPSILON" }}
#define LARGEST_EXPONENT {{ 1022 if is_double else 126 }}
#define ABS(x) ((x) < 0 ? -(x) : (x))
{% if IS_COMPLEX %}
typedef VECTOR({{ PART | c_type }}, 2) T;
INLINE T from_real(const R x) { return (T)(x, 0); }
INLINE R real_part(const T x) { return x.x; }
INLINE R imaginary_part(const T x) { return x.y; }
INLINE T conjugate(const T x) { return (T)(x.x, -x.y); }
INLINE T times(const T x, const T y) { return (T)(x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x); }
INLINE R modulus(const T x) { return hypot(x.x, x.y); }
INLINE R one_norm(const T x) { return ABS(x.x) + ABS(x.y); }
// Smith's division, which squares nothing and so cannot overflow early.
INLINE T over(const T x, const T y) {
  const bool is_flat = ABS(y.x) >= ABS(y.y);
  const R ratio = is_flat ? y.y / y.x : y.x / y.y;
  const T turn = is_flat ? (T)(1, -ratio) : (T)(ratio, -1);
  return times(x, turn) / (is_flat ? y.x + y.y * ratio : y.y + y.x * ratio);
}
{% else %}
typedef R T;
#define from_real(x) ((R)(x))
#define real_part(x) (x)
#define imaginary_part(x) ((R)0)
#define conjugate(x) (x)
#define times(x, y) ((x) * (y))
#define over(x, y) ((x) / (y))
INLINE R modulus(const T x) { return ABS(x); }
#define one_norm modulus
{% endif %}
#define ZERO from_real(0)
#define ONE from_real(1)
INLINE R squared_modulus(const T x) { return real_part(times(conjugate(x), x)); }
// NaN wins, so that it spreads rather than making the matrix look singular.
INLINE R pivot_size(const T x) { return one_norm(x) >= 0 ? one_norm(x) : INFINITY; }

// The power of two that brings x to between 1 and 2. Scaling by it keeps squares in range, and rounds nothing.
INLINE R unit_for(const R x) { return ldexp((R)1, -clamp(ilogb(x), -LARGEST_EXPONENT, LARGEST_EXPONENT)); }

// Both are read first, or a compiler may choose between their addresses and so take an array out of the registers.
#define SWAP_IF(condition, type, x, y) { \
  const type one = x, other = y; \
  x = condition ? other : one, y = condition ? one : other; \
}

// Where one matrix or vector of a batch starts, for reading and for writing.
#define INPUT(tensor, matrix) ((__global const T*)tensor + (matrix) * tensor##_strides[0])
#define OUTPUT(tensor, matrix) ((__global T*)WRITABLE(tensor) + (matrix) * tensor##_strides[0])
