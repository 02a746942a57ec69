{# What the kernels that split an operand do. #}

{# Declares `start`, the source's offset for a row. #}
{% macro locate_row(row) %}
  index_t rest = {{ row }}, start = 0;
  {% for dim in range(sizes.length) | reverse %}
  start += {% if dim %}DIVMOD(rest, sizes[{{ dim }}]){% else %}rest{% endif %} * strides[{{ dim }}];
  {% endfor %}
{% endmacro %}

{# Takes `left`, a vector of `width` floats, apart. The caller stores each `piece`, for its plane of `tensor`. #}
{% macro each_piece(tensor, count, width) %}
  typedef VECTOR(float, {{ width }}) floats_t;
  // Rounding must not overflow. An infinity or NaN goes to the last plane, which meets only the other operand's
  // first, and so never a zero or a piece of the wrong sign. Its first plane keeps the sign, for infinity squared.
  const VECTOR(int, {{ width }}) is_finite = fabs(left) < INFINITY;
  const float largest_bfloat16 = 0x1.fep127f;
  floats_t first = fmin(fmax(left, -largest_bfloat16), largest_bfloat16);
  first = is_finite ? first : {{ "copysign((floats_t)(1.0f), left)" if count > 1 else "left" }};
  {% for plane in range(count) %}
  {
    const floats_t share = {{ "first" if loop.first else "left" if loop.last else "is_finite ? left : (floats_t)(0)" }};
    const VECTOR(ushort, {{ width }}) piece = ENCODE({{ width }}, {{ tensor }})(share);
    {{ caller(plane) }}
    left -= DECODE({{ width }}, {{ tensor }})(piece);
  }
  {% endfor %}
{% endmacro %}

{# Writes `left` to every plane. #}
{% macro write_planes(row, column, width=8) %}
  const index_t target = {{ row }} * {{ width }} * chunks.value + {{ column }};
  {% if source.dtype.name != "float32" %}
  STOREN({{ width }}, out, target, left);
  {% else %}
  {% call(plane) each_piece("out", planes, width) %}
    WRITE({{ width // 2 }}, uint, out + target + {{ plane }} * plane_stride, as_uint{{ width // 2 }}(piece));
  {% endcall %}
  {% endif %}
{% endmacro %}
