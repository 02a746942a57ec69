{# Max pooling where there are `indices`, and otherwise average pooling. A vector holds neighbouring channels, or
   neighbouring windows of a row. `skips_edges` spares a CPU the clamps, where no window reaches past an edge. #}
{% import "ops/pooling/windows.cl" as windows with context %}
{% set last = rank - 1 %}
{% set is_along_row = width > 1 and not is_channels_last %}
{% include "kernels/summation.cl" %}
typedef VECTOR(target_t, {{ width }}) values_t;
typedef VECTOR({{ "int" if width > 1 else "index_t" }}, {{ width }}) places_t;

{% call kernel_for_each("item") %}
{% call windows.for_each_vector("output_sizes", "input_sizes") %}
  {% for d in range(rank) %}
  {{ windows.bounds(d, "point") }}
  {% endfor %}
  values_t result = 0, lost = 0;
  places_t best = -1;

  {% for d in range(rank) %}
  {% set type = "places_t" if is_along_row and d == last else "index_t" %}
  {{ "UNROLL" if unrolled }} for (index_t tap{{ d }} = 0;
      tap{{ d }} < {% if window %}{{ windows.size(d) }}{% else %}end{{ d }} - start{{ d }}{% endif %}; tap{{ d }}++) {
    // A tap in the padding reads the edge instead of branching, and is then left out.
    const {{ type }} wanted{{ d }} = start{{ d }} + tap{{ d }} * {{ windows.spacing(d) }}
      {%- if type == "places_t" %} + (places_t)({{ range(width) | join(", ") }}) * {{ windows.stride(d) }}{% endif %};
    {% if skips_edges %}
    const {{ type }} at{{ d }} = wanted{{ d }};
    {% else %}
    const {{ type }} at{{ d }} = MIN(MAX(wanted{{ d }}, 0), input_sizes[{{ d }}].value - 1);
    {% endif %}
    const places_t is_inside{{ d }} = ((places_t)(at{{ d }}) == (places_t)(wanted{{ d }}))
      {%- if d %} & is_inside{{ d - 1 }}{% endif %};
  {% endfor %}
    {% if is_along_row %}
    const places_t at = {{ windows.flat("at", "input_sizes") }};
    {% if skips_edges %}
    __global const source_stored* const first = source + source_start + at.s0;
    const long gap = {{ windows.stride(last) }};
    const values_t values = (values_t)(
      {%- for k in range(width) %}DECODE(1, source)(first[{{ k }} * gap]){{ ", " if not loop.last }}{% endfor %});
    {% else %}
    const values_t values = (values_t)(
      {%- for k in range(width) %}LOAD(source, source_start + at.s{{ k }}){{ ", " if not loop.last }}{% endfor %});
    {% endif %}
    {% else %}
    const index_t at = {{ windows.flat("at", "input_sizes") }};
    const values_t values = LOADN({{ width }}, source, source_start + at * pitch);
    {% endif %}
    {% if indices and unrolled %}
    // The edge lies in the window, so reading it again changes nothing.
    const places_t wins = (values > result) | (values != values) |
        (places_t)(-(tap0{% for d in range(1, rank) %} + tap{{ d }}{% endfor %} == 0));
    {% elif indices %}
    const places_t wins = is_inside{{ last }} & ((values > result) | (values != values) | (best < 0));
    {% endif %}
    {% if indices %}
    result = wins ? values : result;
    best = wins ? (places_t)(at) : best;
    {% else %}
    ADD(values_t, result, lost, is_inside{{ last }} ? values : 0);
    {% endif %}
  {{ "}" * rank }}

  {% if not indices and is_along_row %}
  UNROLL for (int k = 0; k < {{ width }}; k++) {
    const index_t neighbour{{ last }} = point{{ last }} + k;
    {{ windows.bounds(last, "neighbour") }}
    LANE(target_t, result, k) /= {{ windows.window_divisor() }};
  }
  {% elif not indices %}
  result /= {{ windows.window_divisor() }};
  {% else %}
  {% if target.dtype.value in ("float", "double") and not unrolled %}
  result = best < 0 ? -INFINITY : result;  // dilation stepped over the whole input
  {% endif %}
  {% if width == 1 %}
  indices[offset] = best;
  {% else %}
  {% for k in range(0, width, 2) %}
  STOREN(2, indices, offset + {{ k }}, (long2)(best.s{{ k }}, best.s{{ k + 1 }}));
  {% endfor %}
  {% endif %}
  {% endif %}
  STOREN({{ width }}, target, offset, result);
{% endcall %}
{% endcall %}
