{# Splits fp32 rows into planes of bf16 whose sum is the value. A work-item takes eight dims. #}
{% call kernel_for_each("item") %}
  index_t rest = item, source = 0;
  {% for dim in (3, 2, 1) %}
  source += DIVMOD(rest, sizes[{{ dim }}]) * strides[{{ dim }}];
  {% endfor %}
  source += rest * strides[0];
  float8 values = (float8)(LOADN(4, whole, source), LOADN(4, whole, source + 4));
  UNROLL for (int plane = 0; plane < {{ plane_count }}; plane++) {
    // The largest floats would round to infinity.
    const ushort8 part = ENCODE(8, planes)(isfinite(values) ? clamp(values, -0x1.fep127f, 0x1.fep127f) : values);
    WRITE(4, uint, planes + (plane * count + item) * 8, as_uint4(part));
    values = isfinite(values) ? values - DECODE(8, planes)(part) : (float8)(0);
  }
{% endcall %}
