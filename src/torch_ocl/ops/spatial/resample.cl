{# Applies a separable filter from its tables or, given `readers`, its transpose: a gradient needs no atomics. #}
{% from "ops/spatial/planes.cl" import split_bundle, load_bundle, store_bundle %}
{% set rank, table = first_windows.length, "readers" if readers else "windows" %}
{% include "kernels/summation.cl" %}
{% call kernel_for_each("item") %}
  {{ split_bundle("item", rank, held) }}
{% if not weights %}
  {% for axis in range(rank) %}
  const index_t tap{{ axis }} = windows[2 * (first_windows[{{ axis }}] + position{{ axis }})];
  {% endfor %}
  const VECTOR(out_t, {{ held }}) values = {{ load_bundle("out_t", rank, held) }};
{% else %}
  typedef VECTOR(weights_t, {{ held }}) sum_t;
  {% for axis in range(rank) %}
  const VECTOR(windows_t, 2) range{{ axis }} =
      vload2(position{{ axis }}, {{ table }} + 2 * first_{{ table }}[{{ axis }}]);
  {% endfor %}
  {% for axis in range(rank) %}
  sum_t sum{{ axis }} = 0, lost{{ axis }} = 0;
  for (index_t tap{{ axis }} = range{{ axis }}.x; tap{{ axis }} < range{{ axis }}.y; tap{{ axis }}++) {
  {% endfor %}
    const sum_t sum{{ rank }} = {{ load_bundle("weights_t", rank, held) }};
  {% for axis in range(rank) | reverse %}
    {% if readers %}
    const index_t window = first_windows[{{ axis }}] + tap{{ axis }};
    const weights_t weight = weights[window * taps + position{{ axis }} - windows[2 * window]];
    {% else %}
    const index_t window = first_windows[{{ axis }}] + position{{ axis }};
    const weights_t weight = weights[window * taps + tap{{ axis }} - range{{ axis }}.x];
    {% endif %}
    ADD(sum_t, sum{{ axis }}, lost{{ axis }}, sum{{ axis + 1 }} * weight);
  }
  {% endfor %}
  {% if out.dtype.name == "uint8" %}
  const VECTOR(uchar, {{ held }}) values = JOIN(CONVERT(uchar, {{ held }}), _sat)(sum0 + 0.5f);
  {% else %}
  const sum_t values = sum0;
  {% endif %}
{% endif %}
  {{ store_bundle("values", held) }}
{% endcall %}
