{# Complex numbers in `lanes` lanes, and roots of unity. T is a part, I an index, and C has the real parts in its lower
   half and the imaginary parts in its upper. #}
typedef {{ real | c_type }} real_t;
typedef VECTOR({{ real | c_type }}, {{ lanes }}) T;
typedef VECTOR({{ real | c_type }}, {{ 2 * lanes }}) C;
typedef VECTOR({{ "long" if program.is_wide else "int" }}, {{ lanes }}) I;
#define REAL(literal) literal{{ "##f" if real | c_type != "double" else "" }}

{% if lanes > 1 %}
// Lane by lane, since PoCL calls convert_* rather than inlining it.
#define CAST(type, v) ((type)({% for lane in range(lanes) %}(v).s{{ lane }}{{ ", " if not loop.last }}{% endfor %}))
typedef VECTOR({{ "long" if real | c_type == "double" else "int" }}, {{ lanes }}) mask_t;
INLINE T choose(const I condition, const T a, const T b) { return CAST(mask_t, condition) ? a : b; }
{% else %}
#define CAST(type, v) ((type)(v))
INLINE T choose(const I condition, const T a, const T b) { return condition ? a : b; }
{% endif %}

INLINE C multiply(const C a, const C b) { return (C)(a.lo * b.lo - a.hi * b.hi, a.lo * b.hi + a.hi * b.lo); }
INLINE C conjugated(const C a) { return (C)(a.lo, -a.hi); }
INLINE C times_minus_i(const C a) { return (C)(a.hi, -a.lo); }

// exp(-2 pi i k / n), for 0 <= k <= n and step = pi / 2n. Integers find the nearest quarter turn, so no digit is lost.
INLINE C root(const I k, const index_t n, const real_t step) {
  const T turns = CAST(T, k) * (step * REAL(2.5464790894703253723)) + REAL(0.5);
  const I quarter = CAST(I, turns);
  const I rest = 4 * k - quarter * n;
  const T angle = CAST(T, rest) * step;
  const T square = angle * angle;
  T odd = REAL({{ series[3::2][-1] }}), even = REAL({{ series[2::2][-1] }});
  {% for coefficient in series[3::2][:-1] | reverse %}
  odd = odd * square + REAL({{ coefficient }});
  {% endfor %}
  {% for coefficient in series[2::2][:-1] | reverse %}
  even = even * square + REAL({{ coefficient }});
  {% endfor %}
  const T sine = angle + angle * square * odd, cosine = 1 + square * even;
  const T x = choose((quarter & 1) != 0, -sine, cosine), y = choose((quarter & 1) != 0, cosine, sine);
  return (C)(choose((quarter & 2) != 0, -x, x), choose((quarter & 2) != 0, y, -y));
}
