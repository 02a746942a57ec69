{# Declares a kernel from its launch's arguments, in the layout of parameters.py, and brings each into scope. #}
{% macro kernel() %}
typedef struct { index_t value; uint multiplier, shift; } divisor_argument_t;
typedef struct { ulong seed, offset; } philox_argument_t;
typedef struct { long code, ticket, checked; } failure_argument_t;
#define COPY_DIVISOR(to, from) (to.value = from.value, to.multiplier = from.multiplier, to.shift = from.shift)

typedef struct {
{% for p in program.parameters %}
  {% if p.kind == "tensor" %}
  long {{ p }};
  {% elif p.kind == "index" %}
  index_t {{ p }};
  {% elif p.kind in ("divisor", "philox", "failure") %}
  {{ p.kind }}_argument_t {{ p }};
  {% elif p.kind in ("indices", "divisors") %}
  {{ "index_t" if p.kind == "indices" else "divisor_argument_t" }} {{ p }}[{{ p.length or 1 }}];
  {% elif p.kind == "number" %}
  {{ p.dtype.value if p.dtype.value in ("float", "double") else "long" }} {{ p }};
  {% endif %}
{% endfor %}
  long end_of_arguments;
} arguments_t;

__kernel KERNEL_ATTRIBUTES __attribute__((reqd_work_group_size({{ local_size | join(", ") }})))
void {{ program.name }}(
{% for p in program.parameters %}
  {% if p.kind == "tensor" %}
    __global {{ p.qualifier }}char* {{ p }}_buffer,
  {% elif p.kind == "failure" %}
    __global long* {{ p }}_flag,
  {% endif %}
{% endfor %}
    const arguments_t arguments) {
{% set fixed = dict(fixed_arguments | default(())) %}
{% for p in program.parameters %}
  {% if p.name in fixed %}
  {{ fixed[p.name] }};
  {% elif p.kind == "tensor" %}
  __global {{ p.qualifier }}{{ p }}_stored* const {{ p }} =
      (__global {{ p.qualifier }}{{ p }}_stored*)({{ p }}_buffer + arguments.{{ p }});
  {% elif p.kind == "index" %}
  const index_t {{ p }} = arguments.{{ p }};
  {% elif p.kind == "philox" %}
  philox_t {{ p }};
  {{ p }}.seed = arguments.{{ p }}.seed, {{ p }}.offset = arguments.{{ p }}.offset;
  {% elif p.kind == "divisor" %}
  divisor_t {{ p }};
  COPY_DIVISOR({{ p }}, arguments.{{ p }});
  {% elif p.kind == "indices" %}
  {# Mesa keeps an array in scratch memory if braces initialise it. #}
  index_t {{ p }}[{{ p.length or 1 }}];
  {% for i in range(p.length or 1) %}
  {{ p }}[{{ i }}] = arguments.{{ p }}[{{ i }}];
  {% endfor %}
  {% elif p.kind == "divisors" %}
  divisor_t {{ p }}[{{ p.length or 1 }}];
  {% for i in range(p.length or 1) %}
  COPY_DIVISOR({{ p }}[{{ i }}], arguments.{{ p }}[{{ i }}]);
  {% endfor %}
  {% elif p.kind == "number" %}
  const {{ p.dtype.value }} {{ p }} = arguments.{{ p }};
  {% endif %}
{% endfor %}
{% if not device.is_gpu %}
#ifdef ON_ENTRY
  ON_ENTRY;
#endif
{% endif %}
{{ caller() }}}
{% endmacro %}

{% macro kernel_for_each(index) %}
{% set body = caller() %}
{% call kernel() %}
  if (get_global_id(0) >= count) return;
  const index_t {{ index }} = get_global_id(0);
{{ body }}
{% endcall %}
{% endmacro %}
