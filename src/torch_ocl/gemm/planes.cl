{# What both splitting kernels do. #}

{# Declares `start`, the source's offset for a row. #}
{% macro locate_row(row) %}
  index_t rest = {{ row }}, start = 0;
  {% for dim in range(sizes.length) | reverse %}
  start += {{ "DIVMOD(rest, sizes[%d])" % dim if dim else "rest" }} * strides[{{ dim }}];
  {% endfor %}
{% endmacro %}

{# Writes `left`, a float8, to a chunk of every plane. #}
{% macro write_chunk(row, column) %}
  const index_t target = {{ row }} * 8 * chunks.value + {{ column }};
  {% if source.dtype.name != "float32" %}
  STOREN(8, out, target, left);
  {% else %}
  // Rounding must not overflow. An infinity or NaN goes to the last plane, which meets only the other operand's
  // first, and so never a zero or a piece of the wrong sign. Its first plane keeps the sign, for infinity squared.
  const int8 is_finite = fabs(left) < INFINITY;
  const float largest_bfloat16 = 0x1.fep127f;
  float8 first = fmin(fmax(left, -largest_bfloat16), largest_bfloat16);
  first = is_finite ? first : {{ "copysign((float8)(1.0f), left)" if planes > 1 else "left" }};
  {% for plane in range(planes) %}
  {
    const ushort8 piece = ENCODE(8, out)({{ "first" if loop.first else "left" if loop.last else "is_finite ? left : (float8)(0.0f)" }});
    WRITE(4, uint, out + target + {{ plane }} * plane_stride, as_uint4(piece));
    left -= DECODE(8, out)(piece);
  }
  {% endfor %}
  {% endif %}
{% endmacro %}
