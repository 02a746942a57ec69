{# Splits an element's number in `out` into `outer`, `position0` and so on for each spatial axis, and `lane`. #}
{% macro split(element, rank) %}
  index_t outer = {{ element }};
  const index_t lane = DIVMOD(outer, inner);
  {% for axis in range(rank) | reverse %}
  const index_t position{{ axis }} = DIVMOD(outer, out_sizes[{{ axis }}]);
  {% endfor %}
{% endmacro %}

{# The offset in `source` of the element at `tap0` and so on, in the same plane and lane. #}
{% macro source_offset(rank) -%}
{{ "(" * rank }}outer
{%- for axis in range(rank) %} * source_sizes[{{ axis }}] + tap{{ axis }}){% endfor %} * inner.value + lane
{%- endmacro %}

{# As `split`, for a work-item that takes one element in each of `held` planes from `outer` on. `own` of them exist. #}
{% macro split_bundle(item, rank, held) %}
  {{ split(item, rank) }}
  const index_t element = {{ item }} + outer * {{ held - 1 }} * out_plane;
  outer *= {{ held }};
  const int own = MIN(planes - outer, {{ held }});
{% endmacro %}

{# The bundle's elements at `source_offset`, as a vector of `type`. #}
{% macro load_bundle(type, rank, held) -%}
(VECTOR({{ type }}, {{ held }}))(
  LOAD(source, {{ source_offset(rank) }})
  {% for k in range(1, held) %}
  , LOAD(source, {{ source_offset(rank) }} + MIN({{ k }}, own - 1) * source_plane)
  {% endfor %}
)
{%- endmacro %}

{% macro store_bundle(vector, held) %}
  STORE(out, element, {{ vector }}{{ ".s0" if held > 1 }});
  {% for k in range(1, held) %}
  if ({{ k }} < own) STORE(out, element + {{ k }} * out_plane, {{ vector }}.s{{ k }});
  {% endfor %}
{% endmacro %}
