{# Moves elements between `plain` and the places in `table` that `indices` select.
   A GPU's work-item takes one element or vector. A CPU's takes a chunk, in order. #}
{% from "kernels/strided.cl" import locate %}
{% from "kernels/atomic.cl" import atomic_combine, atomic_sum with context %}
{% set names = ("table", "index", "plain") %}

{% macro move(width) %}
  const long chosen = indices[index_at];
  const bool is_valid = chosen >= lowest && chosen < bound;
  const index_t place = is_valid ? table_at + (index_t)(chosen < 0 ? chosen + bound : chosen) * step : span;
  {% if failure %}
  if (!is_valid) RAISE(failure);
  {% endif %}
  {% if action == "gather" %}
  VECTOR(plain_t, {{ width }}) value = 0;
  if (is_valid) value = LOADN({{ width }}, table, place);
  STOREN({{ width }}, plain, plain_at, value);
  {% elif action == "assign" %}
  if (is_valid) STOREN({{ width }}, table, place, LOADN({{ width }}, plain, plain_at));
  {% elif action == "locate" %}
  plain[plain_at] = place;
  {% else %}
  if (is_valid) {
    const VECTOR(table_t, {{ width }}) b = LOADN({{ width }}, plain, plain_at);
    {% if action == "combine" %}
    const VECTOR(table_t, {{ width }}) a = LOADN({{ width }}, table, place);
    STOREN({{ width }}, table, place, {{ combine }});
    {% elif combine == "a + b" %}
    {{ atomic_sum("table + place", table.dtype.value) }}
    {% else %}
    {{ atomic_combine("table + place", table.dtype.value, combine) }}
    {% endif %}
  }
  {% endif %}
{% endmacro %}

{% if device.is_gpu %}
{% call kernel_for_each("element") %}
  {{ locate("element", sizes.length, names) }}
  {{ move(width) }}
{% endcall %}
{% else %}
{% call kernel() %}
  index_t element = get_global_id(0) * chunk;
  const index_t end = min(count, element + chunk);
  while (element < end) {
    {{ locate("element", sizes.length, names) }}
    const index_t row_end = min(end, element + sizes[{{ sizes.length - 1 }}].value - column);
    {% if width > 1 or action == "combine" and table.dtype.value == plain.dtype.value == "float" %}
    {% set last = sizes.length - 1 %}
    // Where one index serves a dense row, 16 words move at a time.
    const bool is_dense = table_strides[{{ last }}] == {{ width }} && plain_strides[{{ last }}] == {{ width }};
    if (is_dense && index_strides[{{ last }}] == 0) {
      for (; element + {{ 16 // width }} <= row_end; element += {{ 16 // width }}, table_at += 16, plain_at += 16) {
        {{ move(16) }}
      }
    }
    {% endif %}
    for (; element < row_end; element++) {
      {{ move(width) }}
      {% for name in names %}
      {{ name }}_at += {{ name }}_strides[{{ sizes.length - 1 }}];
      {% endfor %}
    }
  }
{% endcall %}
{% endif %}
