{# The state of an `accumulator`. States in memory lie in a tensor for each field: `name0`, `name1` and so on. #}
{% macro declare(type) %}
typedef {{ type }} T;
typedef struct {
  {% for field in accumulator.fields %}
  {{ field.dtype | c_type if field.dtype else "T" }} {{ field.name }};
  {% endfor %}
} state_t;
{% endmacro %}

{# Adds a later state to `a`. Passed to a function, the fields would be paired up, which halves a CPU's speed. #}
{% macro merge(later) %}
  {
    const state_t b = {{ later }};
    {{ accumulator.merge }}
  }
{% endmacro %}

{% macro load_state(name, at) -%}
{ {% for field in accumulator.fields %}LOAD({{ name }}{{ loop.index0 }}, {{ at }}), {% endfor %} }
{%- endmacro %}

{% macro store_state(name, at) %}
  {% for field in accumulator.fields %}
  STORE({{ name }}{{ loop.index0 }}, {{ at }}, a.{{ field.name }});
  {% endfor %}
{% endmacro %}

{# Elements are taken as T, but a state's fields keep their own types. #}
{% macro input_type(number) -%}
{{ "elements" ~ number ~ "_t" if accumulator.takes_states else "T" }}
{%- endmacro %}
