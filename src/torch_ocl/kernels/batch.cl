{# A kernel that batch.py may join with others like it. Its body uses `group` in place of get_group_id(0).
   In a joined launch, job 0's arguments keep their names, and job n's end in "__n".
   `local_memory` holds its __local declarations, which OpenCL wants in the outermost scope. #}
{% macro copy_argument(parameter, target, source) %}
  {% if parameter.kind in ("indices", "divisors") %}
  {% for i in range(parameter.length) %}
  {{ target }}[{{ i }}] = {{ source }}[{{ i }}];
  {% endfor %}
  {% else %}
  {{ target }} = {{ source }};
  {% endif %}
{% endmacro %}

{% macro declare(parameter, name) %}
  {% set types = {"tensor": "__global %s%s_stored*" % (parameter.qualifier, parameter), "indices": "index_t", "divisors": "divisor_t"} %}
  {% set type = parameter.dtype.value if parameter.kind == "number" else types.get(parameter.kind, parameter.kind ~ "_t") %}
  {{ type }} {{ name }}{{ "[%d]" % parameter.length if parameter.length else "" }};
{% endmacro %}

{# A binary search in branches, since an array of arguments cannot be indexed by a variable without leaving registers. #}
{% macro choose(parameters, low, high) %}
  {% if high - low == 1 %}
  group -= first_groups[{{ low }}];
  {% for parameter in parameters %}
  {{ copy_argument(parameter, parameter ~ "_chosen", "%s__%d" % (dict(varying)[parameter.name], low) if low else parameter) }}
  {% endfor %}
  {% else %}
  if (group < first_groups[{{ (low + high) // 2 }}]) {
    {{ choose(parameters, low, (low + high) // 2) }}
  } else {
    {{ choose(parameters, (low + high) // 2, high) }}
  }
  {% endif %}
{% endmacro %}

{% macro batchable_kernel(local_memory="") %}
{% set body = caller() %}
{% call kernel() %}
  {{ local_memory }}
  index_t group = get_group_id(0);
  {% if varying is defined %}
  {% set parameters = program.parameters | selectattr("name", "in", dict(varying)) | list %}
  {% for parameter in parameters %}
  {{ declare(parameter, parameter ~ "_chosen") }}
  {% endfor %}
  {{ choose(parameters, 0, first_groups.length) }}
  {
    {% for parameter in parameters %}
    {{ declare(parameter, parameter) }}
    {{ copy_argument(parameter, parameter, parameter ~ "_chosen") }}
    {% endfor %}
{{ body }}
  }
  {% else %}
{{ body }}
  {% endif %}
{% endcall %}
{% endmacro %}
