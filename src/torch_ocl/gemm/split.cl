{# Each work-item writes one chunk of eight elements to every plane. #}
#define LARGEST_BFLOAT16 0x1.fep127f

{% call kernel_for_each("item") %}
  index_t row = item / {{ block }};
  const index_t column = 8 * DIVMOD(row, chunks);
  row = row * {{ block }} + item % {{ block }};
  if (row >= rows) return;

  index_t rest = row, start = column * step;
  {% for dim in range(sizes.length) | reverse %}
  start += {{ "DIVMOD(rest, sizes[%d])" % dim if dim else "rest" }} * strides[{{ dim }}];
  {% endfor %}
  float8 left;
  {% if is_whole %}
  left = (float8)(LOADN(4, source, start), LOADN(4, source, start + 4));
  {% else %}
  UNROLL for (int i = 0; i < 8; i++) LANE(float, left, i) = column + i < length ? LOAD(source, start + i * step) : 0.0f;
  {% endif %}

  const index_t target = row * 8 * chunks.value + column;
  {% if source.dtype.name != "float32" %}
  STOREN(8, out, target, left);
  {% else %}
  // Rounding must not overflow. An infinity or NaN goes to the last plane, which meets only the other operand's
  // first, and so never a zero or a piece of the wrong sign. Its first plane keeps the sign, for infinity squared.
  const int8 is_finite = fabs(left) < INFINITY;
  float8 first = fmin(fmax(left, -LARGEST_BFLOAT16), LARGEST_BFLOAT16);
  first = is_finite ? first : {{ "copysign((float8)(1.0f), left)" if planes > 1 else "left" }};
  {% for plane in range(planes) %}
  {
    const ushort8 piece = ENCODE(8, out)({{ "first" if loop.first else "left" if loop.last else "is_finite ? left : (float8)(0.0f)" }});
    WRITE(4, uint, out + target + {{ plane }} * plane_stride, as_uint4(piece));
    left -= DECODE(8, out)(piece);
  }
  {% endfor %}
  {% endif %}
{% endcall %}
