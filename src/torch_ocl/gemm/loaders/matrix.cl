{# Finds elements of the matrices that matrix.py describes. A place is one axis's share of an element's address. #}

{% macro declare_place() %}
typedef struct {
  index_t offset;
  index_t at[3];  // the bounded coordinates
  bool exists;
} place_t;
{% endmacro %}

{# Sets `place` to that of `index` on an axis. The rows' place also carries the coordinates' origin. #}
{% macro locate(place, matrix, axis, index) %}
{% set prefix = matrix.name ~ "_" ~ axis %}
  {
    index_t rest = {{ index }};
    {{ place }}.exists = rest < {{ prefix }};
    {{ place }}.offset = {{ matrix.name ~ "_offset" if axis == "batch" else 0 }};
    {% for coordinate in matrix.coordinates %}
    {{ place }}.at[{{ coordinate }}] = {{ "%s_origin[%d]" % (matrix.name, coordinate) if axis == "rows" else 0 }};
    {% endfor %}
    {% for coordinate in matrix[axis] | reverse %}
    {% set dim = loop.revindex0 %}
    const index_t index{{ dim }} = {{ "DIVMOD(rest, %s_sizes[%d])" % (prefix, dim - 1) if dim else "rest" }};
    {{ place }}.offset += index{{ dim }} * {{ prefix }}_strides[{{ dim }}];
    {% if coordinate is not none %}
    {{ place }}.at[{{ coordinate }}] += index{{ dim }} * {{ prefix }}_steps[{{ dim }}];
    {% endif %}
    {% endfor %}
  }
{% endmacro %}

{# Declares `<name>_start`, the offset of one matrix of the batch. #}
{% macro locate_batch(matrix, index) %}
  place_t {{ matrix.name }}_matrix;
  {{ locate(matrix.name ~ "_matrix", matrix, "batch", index) }}
  const index_t {{ matrix.name }}_start = {{ matrix.name }}_matrix.offset;
{% endmacro %}

{% macro exists(matrix, row, column) -%}
({{ row }}.exists & {{ column }}.exists
{%- for c in matrix.coordinates %} & ((uint)({{ row }}.at[{{ c }}] + {{ column }}.at[{{ c }}]) < (uint){{ matrix.name }}_bounds[{{ c }}]){% endfor %})
{%- endmacro %}

{% macro offset(matrix, row, column) -%}
({{ matrix.name }}_start + {{ row }}.offset + {{ column }}.offset)
{%- endmacro %}
