{# butterfly2, butterfly3 and so on: a whole transform of their arguments, in place and in order. #}
{% macro listed(prefix, numbers) %}
{% for number in numbers %}{{ prefix }}{{ number }}{{ ", " if not loop.last }}{% endfor %}
{% endmacro %}

{% for radix, roots in butterflies %}
INLINE void butterfly{{ radix }}({{ listed("C* v", range(radix)) }}) {
  {% if radix == 2 %}
  const C difference = *v0 - *v1;
  *v0 += *v1;
  *v1 = difference;
  {% elif radix is odd %}
  {# Elements n and radix - n meet conjugate roots. #}
  {% set half = range(1, radix // 2 + 1) %}
  const C first = *v0;
  {% for n in half %}
  const C sum{{ n }} = *v{{ n }} + *v{{ radix - n }}, turned{{ n }} = times_minus_i(*v{{ radix - n }} - *v{{ n }});
  *v0 += sum{{ n }};
  {% endfor %}
  {% for k in half %}
  {
    C even = first, odd;
    {% for n in half %}
    even += sum{{ n }} * REAL({{ roots[n * k % radix].real }});
    odd {{ "=" if loop.first else "+=" }} turned{{ n }} * REAL({{ roots[n * k % radix].imag }});
    {% endfor %}
    *v{{ k }} = even + odd;
    *v{{ radix - k }} = even - odd;
  }
  {% endfor %}
  {% else %}
  {# The elements are a matrix: transform its columns, twiddle, transform its rows, and transpose. #}
  {% set height = 2 if radix == 4 else 4 %}
  {% set width = radix // height %}
  {% for column in range(width) %}
  butterfly{{ height }}({{ listed("v", range(column, radix, width)) }});
  {% endfor %}
  {% for n in range(radix) %}
  {% set power = n // width * (n % width) %}
  {% if power == 0 %}
  C w{{ n }} = *v{{ n }};
  {% elif 4 * power == radix %}
  C w{{ n }} = times_minus_i(*v{{ n }});
  {% else %}
  C w{{ n }} = multiply(*v{{ n }}, (C)((T)REAL({{ roots[power].real }}), (T)REAL({{ roots[power].imag }})));
  {% endif %}
  {% endfor %}
  {% for row in range(height) %}
  butterfly{{ width }}({{ listed("&w", range(row * width, (row + 1) * width)) }});
  {% endfor %}
  {% for n in range(radix) %}
  *v{{ n // width + n % width * height }} = w{{ n }};
  {% endfor %}
  {% endif %}
}
{% endfor %}
