{# A kernel that batch.py may join with others like it. Its body uses `group` in place of get_group_id(0).
   In a joined launch, job 0's arguments keep their names, and job n's end in "__n".
   It declares `local_count` elements of __local memory, `shared`, since OpenCL wants them in the outermost scope. #}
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
  {% if parameter.kind == "tensor" %}
  __global {{ parameter.qualifier }}{{ parameter }}_stored* {{ name }};
  {% elif parameter.kind == "number" %}
  {{ parameter.dtype.value }} {{ name }};
  {% else %}
  {% set item = {"indices": "index", "divisors": "divisor"}.get(parameter.kind, parameter.kind) %}
  {{ item }}_t {{ name }}{% if parameter.length %}[{{ parameter.length }}]{% endif %};
  {% endif %}
{% endmacro %}

{# A binary search in branches, since an array of arguments that a variable indexes would leave the registers. #}
{% macro choose(parameters, low, high) %}
  {% if high - low == 1 %}
  group -= first_groups[{{ low }}];
  {% for parameter in parameters %}
  {% set source = dict(varying)[parameter.name] ~ "__" ~ low if low else parameter %}
  {{ copy_argument(parameter, parameter ~ "_chosen", source) }}
  {% endfor %}
  {% else %}
  if (group < first_groups[{{ (low + high) // 2 }}]) {
    {{ choose(parameters, low, (low + high) // 2) }}
  } else {
    {{ choose(parameters, (low + high) // 2, high) }}
  }
  {% endif %}
{% endmacro %}

{% macro batchable_kernel(local_type=none, local_count=0) %}
{% set body = caller() %}
{% call kernel() %}
  {% if local_count %}__local {{ local_type }} shared[{{ local_count }}];{% endif +%}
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
