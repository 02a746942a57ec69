{# How a pass reads and writes its lines, in each of the forms that passes.py names. #}
{% macro functions() %}
{% include "fft/roots.cl" %}
{% include "fft/butterflies.cl" %}

{% if lanes > 1 %}
#define EACH_LANE(f) {% for lane in range(lanes) %}f(s{{ lane }}){{ ", " if not loop.last }}{% endfor +%}
INLINE T read_real(__global const real_t* data, const I at) {
  #define READ_REAL(lane) data[at.lane]
  return (T)(EACH_LANE(READ_REAL));
}
INLINE C read_complex(__global const real_t* data, const I at) {
  #define READ_COMPLEX(lane) READ(2, {{ real | c_type }}, data + at.lane)
  const C pairs = (C)(EACH_LANE(READ_COMPLEX));
  return (C)(pairs.even, pairs.odd);
}
INLINE void write_real(__global real_t* data, const I at, const I wanted, const T value) {
  {% for lane in range(lanes) %}
  if (wanted.s{{ lane }}) data[at.s{{ lane }}] = value.s{{ lane }};
  {% endfor %}
}
INLINE void write_complex(__global real_t* data, const I at, const I wanted, const C value) {
  C pairs;
  pairs.even = value.lo, pairs.odd = value.hi;
  {% for lane in range(lanes) %}
  {% set pair = "0123456789abcdef"[2 * lane:2 * lane + 2] %}
  if (wanted.s{{ lane }}) WRITE(2, {{ real | c_type }}, data + at.s{{ lane }}, pairs.s{{ pair }});
  {% endfor %}
}
{% else %}
#define read_real(data, at) data[at]
#define read_complex(data, at) READ(2, {{ real | c_type }}, data + (at))
#define write_real(data, at, wanted, value) if (wanted) data[at] = value
#define write_complex(data, at, wanted, value) if (wanted) WRITE(2, {{ real | c_type }}, data + (at), value)
{% endif %}
{% endmacro %}

{# Declares where line number `line` lies. `phase` is its column's place among those that earlier passes joined. #}
{% macro locate(line) %}
  index_t signal = {{ line }};
  const index_t within = DIVMOD(signal, inner), column = DIVMOD(signal, columns);
  const index_t source_line = signal * source_strides[0] + within * source_strides[2];
  const index_t target_line = signal * target_strides[0] + within * target_strides[2];
  const index_t phase = {% if is_later %}column - DIVIDE(column, done) * done.value{% else %}0{% endif %};
{% endmacro %}

{# Sets `value` to the line's element at `position`. An inverse transform is a forward one between conjugates. #}
{% macro read(value, position) %}
  {
    const I wanted = column + ({{ position }}) * columns.value;
    const I i = {% if source_count %}MIN(wanted, (I)(source_count - 1)){% else %}wanted{% endif %};
    {% if reads in ("hermitian", "folded") %}
    const I mirror = {{ "source_count" if source_count else "total" }} - i;
    {% endif %}
    {% if reads == "real" %}
    C z = (C)(read_real(source, source_line + i * source_strides[1]), (T)0);
    {% elif reads == "complex" %}
    C z = read_complex(source, source_line + i * source_strides[1]);
    {% elif reads == "hermitian" %}
    C z = read_complex(source, source_line + MIN(i, mirror) * source_strides[1]);
    z.hi = choose(i == 0 || i == mirror, (T)0, choose(i > mirror, -z.hi, z.hi));
    {% else %}
    C z = read_complex(source, source_line + i * source_strides[1]);
    C other = read_complex(source, source_line + mirror * source_strides[1]);
    z.hi = choose(i == 0, (T)0, z.hi), other.hi = choose(i == 0, (T)0, -other.hi);
    const C twiddle = root(i, 2 * {{ "source_count" if source_count else "total" }}, fold_step);
    z = z + other + times_minus_i(multiply(other - z, conjugated(twiddle)));
    {% endif %}
    {% if source_factors %}
    z = multiply(z, read_complex(source_factors, 2 * i));
    {% endif %}
    {% if source_count %}
    z = (C)(choose(wanted == i, z.lo, (T)0), choose(wanted == i, z.hi, (T)0));
    {% endif %}
    z.hi *= sign;
    {% if is_later %}
    z = multiply(z, root(phase * ({{ position }}), done.value * length, pass_step));
    {% endif %}
    {{ value }} = z;
  }
{% endmacro %}

{# Writes `value` as the line's result for `frequency`. #}
{% macro write(value, frequency) %}
  {
    const I k = (column - phase) * length + phase + ({{ frequency }}) * done.value;
    const I wanted = {% if target_count %}k < target_count{% else %}1{% endif %};
    C z = {{ value }} * (C)((T)scale, (T)(scale * sign));
    {% if target_factors %}
    z = multiply(z, read_complex(target_factors, 2 * k));
    {% endif %}
    write_{{ writes }}(target, target_line + k * target_strides[1], wanted, z{{ ".lo" if writes == "real" }});
  }
{% endmacro %}

{# From the paired signal's results for `frequency` and its mirror image, writes those of the real signal. #}
{% macro unfold(value, mirrored, frequency, twiddle) %}
  {
    const C z = {{ value }} * (scale / 2), other = conjugated({{ mirrored }}) * (scale / 2);
    const C even = z + other, odd = times_minus_i(multiply(z - other, {{ twiddle }}));
    C low = even + odd, high = conjugated(even - odd);
    if ({{ frequency }} == 0) low.hi = high.hi = 0;
    write_complex(target, target_line + (length - {{ frequency }}) * target_strides[1], 1, high);
    write_complex(target, target_line + {{ frequency }} * target_strides[1], 1, low);
  }
{% endmacro %}
