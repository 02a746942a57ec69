{# A work-item takes a few whole rows, a chunk of a long one, or a strip of columns down some rows. #}
{% import "kernels/reduction/parts.cl" as parts with context %}
{% import "kernels/reduction/state.cl" as state with context %}
{% set width = vectors.width %}
{% set wide = width if width > 1 else "" %}
{% set block = block_steps * width %}
{% set unsettled = 8 %}{# steps of a run before its state settles #}
{% include "kernels/reduction/exp.cl" %}
{{ state.compute_on(1) }}
{% if reducer %}
{{ state.declare_state() }}
{{ state.declare_state(wide) if wide }}
{% endif %}

{# The k-th element from `name_at`, along the innermost dimension. #}
{% macro offset(access) -%}
{{ access.name }}_at
{%- if width == 1 and is_columns %} + k * {{ access.name }}_kept[{{ kept_sizes.length - 1 }}]
{%- elif width == 1 %} + k * {{ access.name }}_reduced[{{ reduced_sizes.length - 1 }}]
{%- elif not access.is_broadcast %} + k{% endif %}
{%- endmacro %}

{# Brings `count` elements from the k-th on into scope, with their results' values. #}
{% macro load(count, tensors, names) %}
  {{ state.compute_on(count) }}
  {% for access in tensors %}
  const {{ parts.input_type(access) }} {{ access.name }} =
      LOADN({{ 1 if access.is_broadcast else count }}, {{ access.name }}_data, {{ offset(access) }});
  {% endfor %}
  {% for name in names %}
  const T {{ name }} =
    {%- if is_columns and count > 1 %} ((const UNALIGNED({{ count }}, float)*)({{ name }}_of + k))->vector
    {%- else %} {{ name }}_of[{{ "k" if is_columns else 0 }}]{% endif %};
  {% endfor %}
{% endmacro %}

{% macro take(count) %}
  {% set accumulator %}
    {%- if is_columns %}states[k / {{ width }}]{% else %}{{ "wide" if count > 1 else "narrow" }}{% endif %}
  {%- endset %}
  {
    {{ load(count, parts.inputs, parts.parameter_names) }}
    const index_t position = next{{ "" if is_columns else " + k" }};
    state{{ count if count > 1 }}_t a = {{ accumulator }};
    {{ reducer.take }}
    {{ accumulator }} = a;
  }
{% endmacro %}

{% macro map(count) %}
  {
    {{ load(count, parts.inputs + parts.sweep_inputs, parts.parameter_names + parts.shared_names) }}
    {% for access in parts.outputs %}
    T {{ access.name }};
    {% endfor %}
    {{ sweep_code }}
    {% for access in parts.outputs %}
    STOREN({{ count }}, {{ access.name }}_data, {{ offset(access) }}, {{ access.name }});
    {% endfor %}
  }
{% endmacro %}

{# Cuts the chunk into runs of `run` elements, at most `longest`, that lie along the innermost dimension. #}
{% macro for_each_run(longest) %}
  for (index_t next = begin; next < end;) {
    {{ parts.locate_element("next", parts.streams) }}
    {% set last = reduced_sizes.length - 1 %}
    const long run = MIN(MIN(reduced_sizes[{{ last }}].value - coordinate{{ last }}, end - next), {{ longest }});
    long k = 0;
    {{ caller() }}
    next += run;
  }
{% endmacro %}

{% macro rows() %}
  const index_t last_result = MIN(result_count, (tile + 1) * tile_size);
  for (index_t result = tile * tile_size; result < last_result; result++) {
    {{ parts.locate_result("result") }}
    {{ parts.load_parameters("0") }}
    {% if reducer %}
    // Summing block by block keeps the rounding error of a long row small. Very many blocks are set aside in groups.
    state_t a = empty_state(), narrow = a, narrow_groups = a;
    state{{ wide }}_t wide_total = empty_state{{ wide }}(), wide = wide_total, wide_groups = wide_total;
    int pending = 0, blocks = 0;
    {% set first_run = unsettled * width %}
#define LONGEST_RUN (pending ? {{ block - first_run }} : {{ first_run }})
    {% call for_each_run("LONGEST_RUN" if reducer.settle else block) %}
    {% if wide %}
    for (; k + {{ width }} <= run; k += {{ width }}) {{ take(width) }}
    {% endif %}
    for (; k < run; k++) {{ take(1) }}
    const bool is_last = next + run == end;
    {% if reducer.settle %}
    if (pending < {{ first_run }} && !is_last) {
      narrow = settled(narrow);
      {% if wide %}wide = settled{{ wide }}(wide);{% endif +%}
    }
    {% endif %}
    pending += run;
    if (pending >= {{ block }} || is_last) {
      a = merged(a, closed(narrow));
      narrow = empty_state();
      {% if wide %}
      wide_total = merged{{ wide }}(wide_total, closed{{ wide }}(wide));
      wide = empty_state{{ wide }}();
      {% endif %}
      pending = 0;
      {% if has_many_blocks %}
      if (++blocks % 64 == 0) {
        narrow_groups = merged(narrow_groups, a);
        wide_groups = merged{{ wide }}(wide_groups, wide_total);
        a = empty_state();
        wide_total = empty_state{{ wide }}();
      }
      {% endif %}
    }
    {% endcall %}
    {% if has_many_blocks %}
    a = merged(narrow_groups, a);
    wide_total = merged{{ wide }}(wide_groups, wide_total);
    {% endif %}
    {% if wide %}
    if (reduced_sizes[{{ reduced_sizes.length - 1 }}].value >= {{ width }}) {
      {% for swizzle in ("s45670123", "s23016745", "s10325476") %}
      {% for field in reducer.fields %}
      wide.{{ field.name }} = wide_total.{{ field.name }}.{{ swizzle }};
      {% endfor %}
      wide_total = merged{{ wide }}(wide_total, wide);
      {% endfor %}
      {% for field in reducer.fields %}
      narrow.{{ field.name }} = wide_total.{{ field.name }}.s0;
      {% endfor %}
      a = merged(a, narrow);
    }
    {% endif %}
    {% endif %}
    {
      {{ parts.finish("0", "true" if reducer else "split == 0") }}
    }
    {% if sweep_code %}
    {% call for_each_run("chunk") %}
    {% if wide %}
    for (; k + {{ width }} <= run; k += {{ width }}) {{ map(width) }}
    {% endif %}
    for (; k < run; k++) {{ map(1) }}
    {% endcall %}
    {% endif %}
  }
{% endmacro %}

{% macro columns() %}
  const index_t columns = kept_sizes[{{ kept_sizes.length - 1 }}].value;
  const index_t strips = (columns + {{ strip - 1 }}) / {{ strip }};
  const index_t first_column = tile % strips * {{ strip }};
  const long run = MIN(columns - first_column, {{ strip }});
  {{ parts.locate_result("tile / strips * columns + first_column") }}
  for (long k = 0; k < run; k++) {
    {{ parts.load_parameters("k") }}
  }
  {% if reducer %}
  state{{ wide }}_t states[{{ strip // width }}];
  for (long k = 0; k < run; k += {{ width }}) states[k / {{ width }}] = empty_state{{ wide }}();
  for (index_t next = begin; next < end; next++) {
    {{ parts.locate_element("next", parts.inputs) }}
    for (long k = 0; k < run; k += {{ width }}) {{ take(width) }}
    {% if reducer.settle %}
    if (next + 1 != begin + {{ unsettled }}) continue;
    for (long k = 0; k < run; k += {{ width }}) states[k / {{ width }}] = settled{{ wide }}(states[k / {{ width }}]);
    {% endif %}
  }
  for (long k = 0; k < run; k += {{ width }}) states[k / {{ width }}] = closed{{ wide }}(states[k / {{ width }}]);
  {% endif %}
  for (long k = 0; k < run; k++) {
    {% if reducer and wide %}
    state_t a;
    {% for field in reducer.fields %}
    a.{{ field.name }} = LANE(T, states[k / {{ width }}].{{ field.name }}, k % {{ width }});
    {% endfor %}
    {% elif reducer %}
    const state_t a = states[k];
    {% endif %}
    {{ parts.finish("k", "true" if reducer else "split == 0") }}
  }
  {% if sweep_code %}
  for (index_t next = begin; next < end; next++) {
    {{ parts.locate_element("next", parts.streams) }}
    for (long k = 0; k < run; k += {{ width }}) {{ map(width) }}
  }
  {% endif %}
{% endmacro %}

{% call kernel() %}
  index_t split = get_group_id(0);
  const index_t tile = DIVMOD(split, tiles);
  const index_t begin = split * chunk;
  const index_t end = MIN(row_length, begin + chunk);
  {{ parts.declare_values(strip) }}
  {{ columns() if is_columns else rows() }}
{% endcall %}
