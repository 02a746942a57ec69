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
