{# Applies a separable filter from its tables or, given `readers`, its transpose: a gradient needs no atomics. #}
{% from "ops/spatial/planes.cl" import split, source_offset %}
{% set rank, table = first_windows.length, "readers" if readers else "windows" %}
{% include "kernels/summation.cl" %}
{% call kernel_for_each("element") %}
  {{ split("element", rank) }}
{% if not weights %}
  {% for axis in range(rank) %}
  const index_t tap{{ axis }} = windows[2 * (first_windows[{{ axis }}] + position{{ axis }})];
  {% endfor %}
  out[element] = source[{{ source_offset(rank) }}];
{% else %}
  {% for axis in range(rank) %}
  const VECTOR(windows_t, 2) range{{ axis }} =
      vload2(position{{ axis }}, {{ table }} + 2 * first_{{ table }}[{{ axis }}]);
  {% endfor %}
  {% for axis in range(rank) %}
  weights_t sum{{ axis }} = 0, lost{{ axis }} = 0;
  for (index_t tap{{ axis }} = range{{ axis }}.x; tap{{ axis }} < range{{ axis }}.y; tap{{ axis }}++) {
  {% endfor %}
    const weights_t sum{{ rank }} = LOAD(source, {{ source_offset(rank) }});
  {% for axis in range(rank) | reverse %}
    {% if readers %}
    const index_t window = first_windows[{{ axis }}] + tap{{ axis }};
    const weights_t weight = weights[window * taps + position{{ axis }} - windows[2 * window]];
    {% else %}
    const index_t window = first_windows[{{ axis }}] + position{{ axis }};
    const weights_t weight = weights[window * taps + tap{{ axis }} - range{{ axis }}.x];
    {% endif %}
    ADD(weights_t, sum{{ axis }}, lost{{ axis }}, sum{{ axis + 1 }} * weight);
  }
  {% endfor %}
  STORE(out, element, {{ "convert_uchar_sat(sum0 + 0.5f)" if out.dtype.name == "uint8" else "sum0" }});
{% endif %}
{% endcall %}
