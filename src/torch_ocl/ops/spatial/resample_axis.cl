{# resample.cl for a CPU, along the middle axis of [outer, inputs, inner]. A work-item takes one position's `inner`
   elements or, where those are few, all of `width` lines, which then share each look at the tables. #}
{% include "kernels/summation.cl" %}
{% set table = "readers" if readers else "windows" %}
{% set is_bytes = weights and out.dtype.name == "uint8" %}

{# `result` is what `position` gets from the `values` of each `tap`. #}
{% macro filtered(values) %}
  const index_t first = {{ table }}[2 * position];
  {% if weights %}
  VECTOR(weights_t, {{ width }}) result = 0, lost = 0;
  for (index_t tap = first; tap < {{ table }}[2 * position + 1]; tap++) {
    const weights_t weight = weights[{{ "tap * taps + position - windows[2 * tap]" if readers
                                        else "position * taps + tap - first" }}];
    const VECTOR(source_t, {{ width }}) values = {{ values }};
    ADD(VECTOR(weights_t, {{ width }}), result, lost, CONVERT(weights_t, {{ width }})(values) * weight);
  }
  {% else %}
  const index_t tap = first;
  const VECTOR(source_t, {{ width }}) result = {{ values }};
  {% endif %}
{% endmacro %}
#define ROUNDED(value) {{ "convert_uchar" ~ width ~ "_sat(value + 0.5f)" if is_bytes else "(value)" }}

{% call kernel() %}
  const index_t last_item = MIN(count, (get_global_id(0) + 1) * chunk);
  for (index_t item = get_global_id(0) * chunk; item < last_item; item++) {
{% if has_rows %}
    index_t outer = item;
    const index_t position = DIVMOD(outer, outputs);
    const long from = outer * inputs * inner.value, to = item * inner.value;
    for (long next = 0; next < inner.value; next += {{ width }}) {
      const long at = MIN(next, inner.value - {{ width }});  // the last vector overlaps the one before
      {{ filtered("LOADN(" ~ width ~ ", source, from + tap * inner.value + at)") }}
      STOREN({{ width }}, out, to + at, ROUNDED(result));
    }
{% else %}
    long from[{{ width }}], to[{{ width }}];
    UNROLL for (int k = 0; k < {{ width }}; k++) {
      index_t outer = MIN(item * {{ width }} + k, lines - 1);  // spare lanes repeat the last line
      const index_t lane = DIVMOD(outer, inner);
      from[k] = outer * inputs * inner.value + lane;
      to[k] = outer * outputs.value * inner.value + lane;
    }
    for (index_t position = 0; position < outputs.value; position++) {
      {% set gathered %}DECODE({{ width }}, source)((VECTOR(source_stored, {{ width }}))(
        {%- for k in range(width) %}source[from[{{ k }}] + tap * inner.value]{{ ", " if not loop.last }}{% endfor %}))
      {%- endset %}
      {{ filtered(gathered) }}
      const VECTOR(out_stored, {{ width }}) bits = ENCODE({{ width }}, out)(ROUNDED(result));
      {% for k in range(width) %}
      out[to[{{ k }}] + position * inner.value] = bits.s{{ k }};
      {% endfor %}
    }
{% endif %}
  }
{% endcall %}
