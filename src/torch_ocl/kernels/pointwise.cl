{# A GPU's work-item takes `width` elements. A CPU's takes a chunk, row by row, `lanes` elements at a time. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
typedef {{ compute | c_type }}{{ lanes if lanes > 1 else "" }} T;
#define REAL(literal) literal{{ "##f" if compute | c_type != "double" else "" }}
{% for file in includes %}{% include file %}{% endfor %}
{% set tensors = accesses | rejectattr("inner", "eq", "number") | list %}
{% for access in tensors %}
#define {{ access.name }}_offset(column) {{ access.name }}_row
  {%- if access.inner == "dense" %} + column
  {%- elif access.inner == "strided" %} + (column) * {{ access.name }}_strides[{{ ndim - 1 }}]{% endif +%}
{% endfor %}
#define IN_ROW(column) (column < row_end ? column : row_end - 1)

{# As PyTorch casts: to bool by comparing, and from floats to narrow or unsigned integers through a wide one. #}
{% macro cast(value, source, target, to_bool) -%}
{% set is_widened = source in ("float", "double") and target in ("char", "uchar", "short", "ushort", "uint") %}
{% if to_bool %}({{ value }} != 0){% else %}({{ target }}){{ "(long)" if is_widened }}({{ value }}){% endif %}
{%- endmacro %}

{% macro stored(access, field) -%}
{{ (program.parameters | selectattr("name", "eq", access.name ~ "_data") | first).dtype[field] }}
{%- endmacro %}

{% macro rounded(access, value, n=1) -%}
{% set codec = access.rounding %}
{% if codec %}decode_{{ codec }}_{{ n }}(encode_{{ codec }}_{{ n }}({{ value }})){% else %}{{ value }}{% endif %}
{%- endmacro %}

{% macro loaded(name, column, lane) -%}
{% if lane %}LANE({{ name }}_data_t, {{ name }}_vector, {{ lane }})
{%- else %}LOAD({{ name }}_data, {{ name }}_offset({{ column }})){% endif %}
{%- endmacro %}

{# An input's value at one column, or in one lane of the vector that holds it. #}
{% macro input(access, column, lane=none) -%}
{% if access.inner == "number" %}
{{ rounded(access, access.name ~ "_number") }}
{%- else %}
{% set value = loaded(access.name, column, access.inner == "dense" and lane) %}
{% set is_bool = access.dtype | string == "torch.bool" %}
{{ rounded(access, cast(value, stored(access, "value"), access.dtype | c_type, is_bool)) }}
{%- endif %}
{%- endmacro %}

{# Finds `column`, and where each tensor's row starts. #}
{% macro locate(element) %}
  index_t rest = {{ element }};
  const index_t column = {% if ndim > 1 %}DIVMOD(rest, inner_sizes[{{ ndim - 2 }}]){% else %}rest{% endif %};
  index_t {% for access in tensors %}{{ access.name }}_row = 0{{ ";" if loop.last else "," }} {% endfor +%}
  {% for dim in range(ndim - 1) | reverse %}
  {
    const index_t coordinate = {% if dim %}DIVMOD(rest, inner_sizes[{{ dim - 1 }}]){% else %}rest{% endif %};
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
    {{ access.dtype | c_type }} {{ access.name }}
      {%- if access.is_input %} = {{ input(access, column, lane) }}{% endif %};
    {% endfor %}
    {{ code }}
    {% for access in accesses if access.is_output %}
    {% set to_bool = stored(access, "name") == "bool8" %}
    {% set value = cast(access.name, access.dtype | c_type, stored(access, "value"), to_bool) %}
    {% if lane %}
    LANE({{ access.name }}_data_t, {{ access.name }}_vector, {{ lane }}) = {{ value }};
    {% else %}
    STORE({{ access.name }}_data, {{ access.name }}_offset({{ column }}), {{ value }});
    {% endif %}
    {% endfor %}
  }
{% endmacro %}

{# One vector on a CPU. In a row's last, spare lanes repeat the last element and are not stored. #}
{% macro vector(is_full) %}
  {
    {% for access in tensors %}
    {% set name, data = access.name, access.name ~ "_data" %}
    {% if not access.is_input %}
    T {{ name }};
    {% elif access.is_output or access.inner != "broadcast" %}
    VECTOR({{ data }}_stored, {{ lanes }}) {{ name }}_bits;
    {% if is_full and access.inner == "dense" %}
    {{ name }}_bits = READ({{ lanes }}, {{ data }}_stored, {{ data }} + {{ name }}_offset(at));
    {% else %}
    {% if is_full and access.inner == "strided" %}
    if ({{ name }}_strides[{{ ndim - 1 }}] == -1) {
      {{ name }}_bits = READ(8, {{ data }}_stored, {{ data }} + {{ name }}_offset(at + 7)).s76543210;
    } else
    {% endif %}
    {
      {% for lane in range(lanes) %}
      {{ name }}_bits.s{{ lane }} = {{ data }}[{{ name }}_offset(
          {%- if is_full %}at + {{ lane }}{% else %}IN_ROW(at + {{ lane }}){% endif %})];
      {% endfor %}
    }
    {% endif %}
    T {{ name }} = CONVERT({{ compute | c_type }}, {{ lanes }})(DECODE({{ lanes }}, {{ data }})({{ name }}_bits));
    {% if access.rounding %}{{ name }} = {{ rounded(access, name, lanes) }};{% endif +%}
    {% endif %}
    {% endfor %}
    {{ code }}
    {% for access in accesses if access.is_output %}
    {% set name, data = access.name, access.name ~ "_data" %}
    const VECTOR({{ data }}_stored, {{ lanes }}) {{ name }}_result =
        ENCODE({{ lanes }}, {{ data }})(CONVERT({{ data }}_t, {{ lanes }})(
            {%- if stored(access, "name") == "bool8" %}-({{ name }} != 0){% else %}{{ name }}{% endif %}));
    {% if is_full and access.inner == "dense" %}
    WRITE({{ lanes }}, {{ data }}_stored, {{ data }} + {{ name }}_offset(at), {{ name }}_result);
    {% else %}
    {% for lane in range(lanes) %}
    if (at + {{ lane }} < row_end) {{ data }}[{{ name }}_offset(at + {{ lane }})] = {{ name }}_result.s{{ lane }};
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
    const index_t row_size = {% if ndim > 1 %}inner_sizes[{{ ndim - 2 }}].value{% else %}count{% endif %};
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
    {%- if access.is_input %} = LOADN({{ width }}, {{ access.name }}_data, {{ access.name }}_offset(column)){% endif %};
  {% endfor %}
  UNROLL for (int lane = 0; lane < {{ width }}; lane++) {
    {{ locate("first + lane") if straddles else "" }}
    {{ element("column" if straddles else "column + lane", "lane") }}
  }
  {% for access in tensors if access.is_output %}
  STOREN({{ width }}, {{ access.name }}_data, {{ access.name }}_offset(column), {{ access.name }}_vector);
  {% endfor %}
{% endif %}
{% endcall %}
