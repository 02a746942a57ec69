{# Another template's kernel, which returns at once unless `tally` is on the wanted side of its limit. #}
{% set plain_kernel, plain_kernel_for_each = kernel, kernel_for_each %}
#define IS_WANTED (tally[0] {{ ">" if when_over else "<=" }} tally_limit)

{% macro kernel() %}
{% set body = caller() %}
{% call plain_kernel() %}
  if (!IS_WANTED) return;
{{ body }}
{% endcall %}
{% endmacro %}

{% macro kernel_for_each(index) %}
{% set body = caller() %}
{% call plain_kernel_for_each(index) %}
  if (!IS_WANTED) return;
{{ body }}
{% endcall %}
{% endmacro %}

{% include conditional_template %}
