{# For each name, declares `name_at`: the offset of element number `element`, by `sizes` and `name_strides`.
   `column` is the element's innermost coordinate. #}
{% macro locate(element, rank, names) %}
  index_t rest = {{ element }};
  const index_t column = DIVMOD(rest, sizes[{{ rank - 1 }}]);
  {% for name in names %}
  index_t {{ name }}_at = column * {{ name }}_strides[{{ rank - 1 }}];
  {% endfor %}
  {% for dim in range(rank - 1) | reverse %}
  {
    const index_t coordinate = {% if dim %}DIVMOD(rest, sizes[{{ dim }}]){% else %}rest{% endif %};
    {% for name in names %}
    {{ name }}_at += coordinate * {{ name }}_strides[{{ dim }}];
    {% endfor %}
  }
  {% endfor %}
{% endmacro %}
