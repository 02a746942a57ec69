{# A GPU's work-item takes one vector. A CPU's takes a chunk, row by row. #}
{% for file in includes %}{% include file %}{% endfor %}
{% set tensors = accesses | rejectattr("inner", "eq", "number") | list %}

{# As PyTorch casts: to bool by comparing, and from floats to narrow or unsigned integers through a wide one. #}
{% macro cast(value, source, target, to_bool) -%}
{% if to_bool %}({{ value }} != 0)
{%- elif source in ("float", "double") and target in ("char", "uchar", "short", "ushort", "uint") %}({{ target }})(long)({{ value }})
{%- else %}({{ target }})({{ value }}){% endif %}
{%- endmacro %}

{% macro stored(access) %}{{ (program.parameters | selectattr("name", "eq", access.name ~ "_data") | first).dtype[varargs[0]] }}{% endmacro %}

{% macro offset(access, column) -%}
{{ access.name }}_row{% if access.inner == "dense" %} + {{ column }}{% elif access.inner == "strided" %} + ({{ column }}) * {{ access.name }}_strides[{{ sizes.length - 1 }}]{% endif %}
{%- endmacro %}

{# Finds `column`, and where each tensor's row starts. #}
{% macro locate(element) %}
  index_t rest = {{ element }};
  const index_t column = {{ "DIVMOD(rest, sizes[%d])" % (sizes.length - 1) if sizes.length > 1 else "rest" }};
  index_t {% for access in tensors %}{{ access.name }}_row = 0{{ ";" if loop.last else "," }} {% endfor +%}
  {% for dim in range(sizes.length - 1) | reverse %}
  {
    const index_t coordinate = {{ "DIVMOD(rest, sizes[%d])" % dim if dim else "rest" }};
    {% for access in tensors %}
    {{ access.name }}_row += coordinate * {{ access.name }}_strides[{{ dim }}];
    {% endfor %}
  }
  {% endfor %}
{% endmacro %}

{# One element. With `lane`, dense operands live in vectors that the caller loads and stores. #}
{% macro element(column, lane=none) %}
  {
    typedef {{ compute | c_type }} T;
    {% for access in accesses %}
    {% set type = access.dtype | c_type %}
    {% if access.is_output %}
    {{ type }} {{ access.name }};
    {% elif access.inner == "number" %}
    const {{ type }} {{ access.name }} = {{ access.name }}_number;
    {% else %}
    {% set value = "LANE(%s_data_t, %s_vector, %s)" % (access.name, access.name, lane) if lane and access.inner == "dense" else "LOAD(%s_data, %s)" % (access.name, offset(access, column)) %}
    const {{ type }} {{ access.name }} = {{ cast(value, stored(access, "value"), type, access.dtype | string == "torch.bool") }};
    {% endif %}
    {% endfor %}
    {{ code }}
    {% for access in accesses if access.is_output %}
    {% set value = cast(access.name, access.dtype | c_type, stored(access, "value"), stored(access, "name") == "bool8") %}
    {% if lane and access.inner == "dense" %}
    LANE({{ access.name }}_data_t, {{ access.name }}_vector, {{ lane }}) = {{ value }};
    {% else %}
    STORE({{ access.name }}_data, {{ offset(access, column) }}, {{ value }});
    {% endif %}
    {% endfor %}
  }
{% endmacro %}

{% call kernel() %}
  const long first = (long)get_global_id(0) * {{ chunk }};
  if (first >= count) return;
{% if not device.is_gpu %}
  const index_t end = min((long)count, first + {{ chunk }});
  for (index_t next = first; next < end;) {
    {{ locate("next") }}
    const index_t row_end = min(sizes[{{ sizes.length - 1 }}].value, column + (end - next));
    long at = column;
    {% if width > 1 %}
    for (; at + {{ width }} <= row_end; at += {{ width }}) {
      typedef float{{ width }} T;
      {% for access in accesses %}
      {% if access.is_output %}
      T {{ access.name }};
      {% elif access.inner == "dense" %}
      const T {{ access.name }} = LOADN({{ width }}, {{ access.name }}_data, {{ offset(access, "at") }});
      {% else %}
      const T {{ access.name }} = {{ access.name ~ "_number" if access.inner == "number" else "LOAD(%s_data, %s_row)" % (access.name, access.name) }};
      {% endif %}
      {% endfor %}
      {{ code }}
      {% for access in accesses if access.is_output %}
      STOREN({{ width }}, {{ access.name }}_data, {{ offset(access, "at") }}, {{ access.name }});
      {% endfor %}
    }
    {% endif %}
    for (; at < row_end; at++) {{ element("at") }}
    next += row_end - column;
  }
{% elif width == 1 %}
  {{ locate("first") }}
  {{ element("column") }}
{% else %}
  {{ locate("first") }}
  {% if sizes.length == 1 %}
  if (first + {{ width }} > count) {
    for (index_t at = column; at < count; at++) {{ element("at") }}
    return;
  }
  {% endif %}
  {% for access in tensors if access.inner == "dense" %}
  VECTOR({{ access.name }}_data_t, {{ width }}) {{ access.name }}_vector
    {%- if not access.is_output %} = LOADN({{ width }}, {{ access.name }}_data, {{ offset(access, "column") }}){% endif %};
  {% endfor %}
  UNROLL for (int lane = 0; lane < {{ width }}; lane++) {{ element("column + lane", "lane") }}
  {% for access in tensors if access.inner == "dense" and access.is_output %}
  STOREN({{ width }}, {{ access.name }}_data, {{ offset(access, "column") }}, {{ access.name }}_vector);
  {% endfor %}
{% endif %}
{% endcall %}
