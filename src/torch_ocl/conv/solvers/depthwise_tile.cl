{# What the depthwise kernels share: where a tile lies, reading under it, and the order of its products.
   A value is `width` channels of one pixel, or one channel in X.lanes neighbouring tiles. #}
{% macro declarations() %}
typedef source_t S;
typedef VECTOR(source_t, {{ width }}) V;
{% if X.lanes > 1 %}
{% set mask = "long8" if source.dtype.value == "double" else "int8" %}
#define LANES ((int8)(0, 1, 2, 3, 4, 5, 6, 7))
#define INSIDE(first, step, size) convert_{{ mask }}(as_uint8((int)(first) + (step) * LANES) < (uint)(size))
#define MASKED(value, mask) as_{{ source.dtype.value }}8(as_{{ mask }}(value) & (mask))

static __attribute__((noinline)) V gather(__global const source_stored* source, index_t first, int step, index_t span) {
  V value;
  for (int lane = 0; lane < 8; lane++) LANE(S, value, lane) = LOAD(source, clamp(first + lane * step, (index_t)0, span - 1));
  return value;
}

// Lanes that lie outside the row hold their neighbours' values, until they are masked.
INLINE V read_lanes(__global const source_stored* source, index_t first, const int step, index_t span) {
  if (step > 2 || first < 0 || first > span - 8 * step) return gather(source, first, step, span);
  return step == 1 ? LOADN(8, source, first) : (V)(LOADN(8, source, first).even, LOADN(8, source, first + 8).even);
}
{% endif %}
{% endmacro %}

{# `rest` holds the tile's number. Without a channel, the number counts channels too. #}
{% macro locate(rest, has_channel) %}
  const index_t tile_x = DIVMOD({{ rest }}, tiles_x);
  const index_t tile_y = DIVMOD({{ rest }}, tiles_y);
  {% if not has_channel %}
  const index_t channel = DIVMOD({{ rest }}, channels);
  {% endif %}
  {% for name, step_y, step_x in (("source", Y.source_step, X.source_step), ("target", Y.size, X.size)) %}
  const index_t {{ name }}_y = {{ name }}_start[0] + tile_y * {{ step_y }};
  const index_t {{ name }}_x = {{ name }}_start[1] + tile_x * {{ step_x * X.lanes }};
  {% if channels_last %}
  const index_t {{ name }}_first =
      (({{ rest }} * {{ name }}_sizes[0] + {{ name }}_y) * {{ name }}_sizes[1] + {{ name }}_x) * channels.value + channel;
  {% else %}
  const index_t {{ name }}_first =
      (({{ rest }} * channels.value + channel) * {{ name }}_sizes[0] + {{ name }}_y) * {{ name }}_sizes[1] + {{ name }}_x;
  {% endif %}
  {% endfor %}
{% endmacro %}

{% macro at(name, y, x) -%}
  {{ name }}_first + ({{ y }} * {{ name }}_sizes[1] + {{ x }}){{ " * channels.value" if channels_last }}
{%- endmacro %}

{% macro has_row(name, y) %}((uint)({{ name }}_y + {{ y }}) < (uint){{ name }}_sizes[0]){% endmacro %}
{% macro has_column(name, x) %}((uint)({{ name }}_x + {{ x }}) < (uint){{ name }}_sizes[1]){% endmacro %}

{# Zero outside the image. #}
{% macro read(name, y, x) -%}
  {% if X.lanes > 1 %}
  {% set step = X.source_step if name == "source" else X.size %}
  ({{ has_row(name, y) }} ? MASKED(read_lanes({{ name }}, {{ at(name, y, x) }}, {{ step }}, {{ name }}_span),
                                   INSIDE({{ name }}_x + {{ x }}, {{ step }}, {{ name }}_sizes[1])) : (V)(0))
  {%- else %}
  DECODE({{ width }}, {{ name }})({{ has_row(name, y) }} & {{ has_column(name, x) }}
      ? READ({{ width }}, {{ name }}_stored, {{ name }} + ({{ at(name, y, x) }})) : (VECTOR({{ name }}_stored, {{ width }}))(0))
  {%- endif %}
{%- endmacro %}

{# Calls back with each product's row, column and tap, `value` being in scope. The tile's shorter axis is outermost,
   so that few taps are in use at a time. #}
{% macro products() %}
  {% set body = caller %}
  {% set by_rows = Y.size <= X.size %}
  {% for outer in (Y if by_rows else X).reads %}
  {% for inner in (X if by_rows else Y).reads %}
  {% set (y, rows), (x, columns) = (outer, inner) if by_rows else (inner, outer) %}
  {
    const V value = {{ read("source", y, x) }};
    {% for row, tap_y in rows %}
    {% for column, tap_x in columns %}
    {{ body(row, column, tap_y * filter[1] + tap_x) | trim }}
    {% endfor %}
    {% endfor %}
  }
  {% endfor %}
  {% endfor %}
{% endmacro %}
