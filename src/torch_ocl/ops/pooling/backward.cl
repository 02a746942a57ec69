{# Sums the gradients of the windows that cover a vector of inputs: neighbouring channels, or neighbours in a row. #}
{% import "ops/pooling/windows.cl" as windows with context %}
{% set last = rank - 1 %}
{% set loaded = width if is_channels_last else 1 %}
{% set lane, along_row = ("k", "") if is_channels_last else ("0", " + k") %}
{# Where the stride divides a row's vector, which lanes each window covers is known here. #}
{% set row_slide = unrolled and not is_channels_last and width % unrolled[last].stride == 0 and unrolled[last] %}
{% include "kernels/summation.cl" %}

{# A CPU, which comes here only for averages, chooses among lanes with masks. #}
{% macro add_to_all_lanes() %}
    typedef VECTOR(int, {{ width }}) places_t;
    typedef VECTOR(target_t, {{ width }}) values_t;
    const places_t along = (places_t)({{ 0 if is_channels_last else range(width) | join(", ") }});
    places_t counts = -(int)exists{{ last }};
    {% for d in range(rank) %}
    const places_t places{{ d }} = (int)point{{ d }}{{ " + along" if d == last }};
    counts &= ((int)start{{ d }} <= places{{ d }}) & (places{{ d }} < (int)end{{ d }});
    {% endfor %}
    ADD(values_t, result, lost, counts ? (values_t)grads : 0);
{% endmacro %}

{% call kernel_for_each("item") %}
{% call windows.for_each_vector("input_sizes", "output_sizes") %}
  const index_t point = {{ windows.flat("point", "input_sizes") }};
  VECTOR(target_t, {{ width }}) result = 0, lost = 0;

  {% for d in range(rank) %}
  {% set span = width if d == last and not is_channels_last else 1 %}
  {% if unrolled %}
  {% set slide = unrolled[d] %}
  {# Where the stride divides the vector, every vector meets the windows in the same way. #}
  {% set covering = (span - 1 + slide.padding) // slide.stride - (slide.padding - slide.size) // slide.stride
                    if span % slide.stride == 0 else (slide.size + span - 2) // slide.stride + 1 %}
  const index_t top{{ d }} = (point{{ d }} + {{ span - 1 + slide.padding }}) / {{ slide.stride }};
  UNROLL for (int back{{ d }} = {{ covering - 1 }}; back{{ d }} >= 0; back{{ d }}--) {
    const index_t wanted{{ d }} = top{{ d }} - back{{ d }};
  {% else %}
  {% if window %}
  const index_t before{{ d }} = point{{ d }} + padding[{{ d }}] - (window[{{ d }}] - 1) * dilation[{{ d }}] - 1;
  const index_t bottom{{ d }} = before{{ d }} < 0 ? 0 : DIVIDE(before{{ d }}, step[{{ d }}]) + 1;
  const index_t top{{ d }} = DIVIDE(point{{ d }} + {{ span - 1 }} + padding[{{ d }}], step[{{ d }}]);
  {% else %}
  const index_t bottom{{ d }} = DIVIDE(point{{ d }} * output_sizes[{{ d }}].value, input_sizes[{{ d }}]);
  const index_t top{{ d }} =
      DIVIDE((point{{ d }} + {{ span }}) * output_sizes[{{ d }}].value - 1, input_sizes[{{ d }}]);
  {% endif %}
  for (index_t wanted{{ d }} = bottom{{ d }}; wanted{{ d }} <= top{{ d }}; wanted{{ d }}++) {
  {% endif %}
    // A window beyond the output reads the edge instead of branching, and is then left out.
    const index_t at{{ d }} = MIN(MAX(wanted{{ d }}, 0), output_sizes[{{ d }}].value - 1);
    const bool exists{{ d }} = (at{{ d }} == wanted{{ d }}){% if d %} & exists{{ d - 1 }}{% endif %};
    {{ windows.bounds(d, "at") if not indices }}
  {% endfor %}
    const index_t at = source_start + {{ windows.flat("at", "output_sizes") }} * pitch;
    const VECTOR(source_t, {{ loaded }}) grads = LOADN({{ loaded }}, source, at)
      {%- if not indices %} / {{ windows.window_divisor() }}{% endif %};
    {% if width > 1 and not device.is_gpu %}
    {{ add_to_all_lanes() }}
    {% else %}
    {% if indices %}
    index_t chosen[{{ loaded }}];
    {% if loaded == 1 %}
    chosen[0] = indices[at];
    {% else %}
    UNROLL for (int k = 0; k < {{ loaded }}; k += 2) {
      const long2 pair = LOADN(2, indices, at + k);
      chosen[k] = pair.x;
      chosen[k + 1] = pair.y;
    }
    {% endif %}
    {% endif %}
    UNROLL for (int k = 0; k < {{ width }}; k++) {
      {% if row_slide %}
      {% set top = (width - 1 + row_slide.padding) // row_slide.stride %}
      const int tap = k + {{ row_slide.padding }} - ({{ top }} - back{{ last }}) * {{ row_slide.stride }};
      if (tap < 0 || tap >= {{ row_slide.size }}) continue;
      {% endif %}
      bool counts = exists{{ last }};
      {% if indices %}
      counts &= chosen[{{ lane }}] == point{{ along_row }};
      {% else %}
      {% for d in range(last if row_slide else rank) %}
      counts &= (start{{ d }} <= point{{ d }}{{ along_row if d == last }}) &
                (point{{ d }}{{ along_row if d == last }} < end{{ d }});
      {% endfor %}
      {% endif %}
      const target_t term = counts ? LANE(source_t, grads, {{ lane }}) : 0;
      ADD(target_t, LANE(target_t, result, k), LANE(target_t, lost, k), term);
    }
    {% endif %}
  {{ "}" * rank }}
  STOREN({{ width }}, target, offset, result);
{% endcall %}
{% endcall %}
