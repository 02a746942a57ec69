{# What the CPU's and the GPU's reductions share. #}
{% set inputs = accesses | selectattr("role", "eq", "input") | list %}
{% set sweep_inputs = accesses | selectattr("role", "eq", "sweep_input") | list %}
{% set outputs = accesses | selectattr("role", "eq", "output") | list %}
{% set parameters = accesses | selectattr("role", "eq", "parameter") | list %}
{% set results = accesses | selectattr("role", "in", ("result", "updated")) | list %}
{% set streams = inputs + sweep_inputs + outputs %}
{% set parameter_names = parameters | map(attribute="name") | list %}
{% set shared_names = shared | map("first") | list %}

{# Declares `name_start`: where each tensor holds this result, or its first element. #}
{% macro locate_result(result) %}
  index_t {% for access in accesses %}{{ access.name }}_start = 0{{ ";" if loop.last else "," }} {% endfor +%}
  {
    index_t rest = {{ result }};
    {% for dim in range(kept_sizes.length) | reverse %}
    const index_t coordinate{{ dim }} = {% if dim %}DIVMOD(rest, kept_sizes[{{ dim }}]){% else %}rest{% endif %};
    {% for access in accesses %}
    {{ access.name }}_start += coordinate{{ dim }} * {{ access.name }}_kept[{{ dim }}];
    {% endfor %}
    {% endfor %}
  }
{% endmacro %}

{# Declares `name_at`: where each of `tensors` holds this one of the result's elements. #}
{% macro locate_element(position, tensors) %}
  index_t rest = {{ position }};
  {% for dim in range(reduced_sizes.length) | reverse %}
  const index_t coordinate{{ dim }} = {% if dim %}DIVMOD(rest, reduced_sizes[{{ dim }}]){% else %}rest{% endif %};
  {% endfor %}
  {% for access in tensors %}
  const index_t {{ access.name }}_at = {{ access.name }}_start
    {%- for dim in range(reduced_sizes.length) %} + coordinate{{ dim }}
      {%- set is_unit = loop.last and vectors.width > 1 and not is_columns and not access.is_broadcast %}
      {%- if not is_unit %} * {{ access.name }}_reduced[{{ dim }}]{% endif %}
    {%- endfor %};
  {% endfor %}
{% endmacro %}

{% macro neighbour(access, k) -%}
{{ access.name }}_start + {{ k }} * {{ access.name }}_kept[{{ kept_sizes.length - 1 }}]
{%- endmacro %}

{# A work-item keeps `name_of[k]` for its k-th result. #}
{% macro declare_values(count) %}
  {% for name in parameter_names + shared_names %}
  T {{ name }}_of[{{ count }}];
  {% endfor %}
{% endmacro %}

{% macro load_parameters(k) %}
  {% for access in parameters %}
  {{ access.name }}_of[{{ k }}] = LOAD({{ access.name }}_data, {{ neighbour(access, k) }});
  {% endfor %}
{% endmacro %}

{% macro bind(names, k) %}
  {% for name in names %}
  const T {{ name }} = {{ name }}_of[{{ k }}];
  {% endfor %}
{% endmacro %}

{% macro input_type(access) %}{{ access.name ~ "_data_t" if reads_partials else "T" }}{% endmacro %}

{# With the final state `a` in scope, computes the shared values and stores the k-th result. #}
{% macro finish(k, stores) %}
  {{ bind(parameter_names, k) }}
  {% for name, value in shared %}
  const T {{ name }} = {{ name }}_of[{{ k }}] = {{ value }};
  {% endfor %}
  {% if results %}
  if ({{ stores }}) {
    {% for name in dropped %}
    T {{ name }} = 0;
    {% endfor %}
    {% for access in results %}
    {{ access.name }}_data_t {{ access.name }}
      {%- if access.role == "updated" %} = LOAD({{ access.name }}_data, {{ neighbour(access, k) }}){% endif %};
    {% endfor %}
    {{ report_code }}
    {% for access in results %}
    STORE({{ access.name }}_data, {{ neighbour(access, k) }}{{ " + split" if reducer else "" }}, {{ access.name }});
    {% endfor %}
  }
  {% endif %}
{% endmacro %}
