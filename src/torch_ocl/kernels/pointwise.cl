{# A GPU's work-item takes `width` elements. A CPU's takes a chunk, row by row, `lanes` elements at a time. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
typedef {{ compute | c_type }}{{ lanes if lanes > 1 else "" }} T;
#define REAL(literal) literal{{ "##f" if compute | c_type != "double" else "" }}
{% for file in includes %}{% include file %}{% endfor %}
{% set tensors = accesses | rejectattr("inner", "eq", "number") | list %}

{# As PyTorch casts: to bool by comparing, and from floats to narrow or unsigned integers through a wide one. #}
{% macro cast(value, source, target, to_bool) -%}
{% if to_bool %}({{ value }} != 0)
{%- elif source in ("float", "double") and target in ("char", "uchar", "short", "ushort", "uint") %}({{ target }})(long)({{ value }})
{%- else %}({{ target }})({{ value }}){% endif %}
{%- endmacro %}

{% macro stored(access, field) -%}
{{ (program.parameters | selectattr("name", "eq", access.name ~ "_data") | first).dtype[field] }}
{%- endmacro %}

{% macro rounded(access, value, n=1) -%}
{{ "decode_{0}_{1}(encode_{0}_{1}({2}))".format(access.rounding, n, value) if access.rounding else value }}
{%- endmacro %}

{% macro offset(access, column) -%}
{{ access.name }}_row
{%- if access.inner == "dense" %} + {{ column }}
{%- elif access.inner == "strided" %} + ({{ column }}) * {{ access.name }}_strides[{{ ndim - 1 }}]{% endif %}
{%- endmacro %}

{# An input's value at one column, or in one lane of the vector that holds it. #}
{% macro input(access, column, lane=none) -%}
{% if access.inner == "number" %}
{{ rounded(access, access.name ~ "_number") }}
{%- else %}
{% set in_vector = "LANE({0}_data_t, {0}_vector, {1})".format(access.name, lane) %}
{% set value = in_vector if lane and access.inner == "dense" else "LOAD(%s_data, %s)" % (access.name, offset(access, column)) %}
{{ rounded(access, cast(value, stored(access, "value"), access.dtype | c_type, access.dtype | string == "torch.bool")) }}
{%- endif %}
{%- endmacro %}

{# Finds `column`, and where each tensor's row starts. #}
{% macro locate(element) %}
  index_t rest = {{ element }};
  const index_t column = {{ "DIVMOD(rest, inner_sizes[%d])" % (ndim - 2) if ndim > 1 else "rest" }};
  index_t {% for access in tensors %}{{ access.name }}_row = 0{{ ";" if loop.last else "," }} {% endfor +%}
  {% for dim in range(ndim - 1) | reverse %}
  {
    const index_t coordinate = {{ "DIVMOD(rest, inner_sizes[%d])" % (dim - 1) if dim else "rest" }};
    {% for access in tensors %}
    {{ access.name }}_row += coordinate * {{ access.name }}_strides[{{ dim }}];
    {% endfor %}
  }
  {% endfor %}
{% endmacro %}

{# One element. With `lane`, dense operands live in vectors that the caller loads and stores. #}
{% macro element(column, lane=none) %}
  {
    {% for access in accesses %}
    {{ access.dtype | c_type }} {{ access.name }}{{ " = " ~ input(access, column, lane) if access.is_input else "" }};
    {% endfor %}
    {{ code }}
    {% for access in accesses if access.is_output %}
    {% set value = cast(access.name, access.dtype | c_type, stored(access, "value"), stored(access, "name") == "bool8") %}
    {% if lane %}
    LANE({{ access.name }}_data_t, {{ access.name }}_vector, {{ lane }}) = {{ value }};
    {% else %}
    STORE({{ access.name }}_data, {{ offset(access, column) }}, {{ value }});
    {% endif %}
    {% endfor %}
  }
{% endmacro %}

{# One vector on a CPU. In a row's last, spare lanes repeat the last element and are not stored. #}
{% macro vector(is_full) %}
  {
    {% for access in tensors %}
    {% set data = access.name ~ "_data" %}
    {% if not access.is_input %}
    T {{ access.name }};
    {% elif access.is_output or access.inner != "broadcast" %}
    VECTOR({{ data }}_stored, {{ lanes }}) {{ access.name }}_bits;
    {% if is_full and access.inner == "dense" %}
    {{ access.name }}_bits = READ({{ lanes }}, {{ data }}_stored, {{ data }} + {{ offset(access, "at") }});
    {% else %}
    {% for lane in range(lanes) %}
    {{ access.name }}_bits.s{{ lane }} = {{ data }}[{{ offset(access, ("at + {0}" if is_full else "(at + {0} < row_end ? at + {0} : row_end - 1)").format(lane)) }}];
    {% endfor %}
    {% endif %}
    T {{ access.name }} = {{ rounded(access, "convert_{0}{1}(DECODE({1}, {2})({3}_bits))".format(compute | c_type, lanes, data, access.name), lanes) }};
    {% endif %}
    {% endfor %}
    {{ code }}
    {% for access in accesses if access.is_output %}
    {% set data = access.name ~ "_data" %}
    {% set value = "-(%s != 0)" % access.name if stored(access, "name") == "bool8" else access.name %}
    const VECTOR({{ data }}_stored, {{ lanes }}) {{ access.name }}_result = ENCODE({{ lanes }}, {{ data }})(CONVERT({{ data }}_t, {{ lanes }})({{ value }}));
    {% if is_full and access.inner == "dense" %}
    WRITE({{ lanes }}, {{ data }}_stored, {{ data }} + {{ offset(access, "at") }}, {{ access.name }}_result);
    {% else %}
    {% for lane in range(lanes) %}
    if (at + {{ lane }} < row_end) {{ data }}[{{ offset(access, "at + %d" % lane) }}] = {{ access.name }}_result.s{{ lane }};
    {% endfor %}
    {% endif %}
    {% endfor %}
  }
{% endmacro %}

{% call batchable_kernel() %}
  const index_t first = (group * {{ local_size[0] }} + (int)get_local_id(0)) * {{ chunk }};
  if (first >= count) return;
  {{ setup }}
{% if not device.is_gpu %}
  const index_t chunk_end = first + {{ chunk }} < count ? first + {{ chunk }} : count;
  for (index_t next = first; next < chunk_end;) {
    {{ locate("next") }}
    const index_t row_size = {{ "inner_sizes[%d].value" % (ndim - 2) if ndim > 1 else "count" }};
    const index_t row_end = row_size - column < chunk_end - next ? row_size : column + (chunk_end - next);
    next += row_end - column;
    {% if lanes > 1 %}
    {% for access in accesses if not access.is_output and access.inner in ("number", "broadcast") %}
    const T {{ access.name }} = {{ input(access, "0") }};
    {% endfor %}
    long at = column;
    for (; at + {{ lanes }} <= row_end; at += {{ lanes }}) {{ vector(true) }}
    if (at < row_end) {{ vector(false) }}
    {% else %}
    for (long at = column; at < row_end; at++) {{ element("at") }}
    {% endif %}
  }
{% elif width == 1 %}
  {{ locate("first") }}
  {{ element("column") }}
{% else %}
  {% if ndim == 1 or straddles %}
  if (first + {{ width }} > count) {
    _Pragma("unroll 1") for (index_t next = first; next < count; next++) {
      {{ locate("next") }}
      {{ element("column") }}
    }
    return;
  }
  {% endif %}
  {{ locate("first") }}
  {% for access in tensors if access.inner == "dense" %}
  VECTOR({{ access.name }}_data_t, {{ width }}) {{ access.name }}_vector
    {%- if access.is_input %} = LOADN({{ width }}, {{ access.name }}_data, {{ offset(access, "column") }}){% endif %};
  {% endfor %}
  UNROLL for (int lane = 0; lane < {{ width }}; lane++) {
    {{ locate("first + lane") if straddles else "" }}
    {{ element("column" if straddles else "column + lane", "lane") }}
  }
  {% for access in tensors if access.is_output %}
  STOREN({{ width }}, {{ access.name }}_data, {{ offset(access, "column") }}, {{ access.name }}_vector);
  {% endfor %}
{% endif %}
{% endcall %}
