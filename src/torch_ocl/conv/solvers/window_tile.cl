{# What the depthwise and narrow kernels share: where a tile lies, reading under it, and the order of its products.
   A value is `width` channels of one pixel, or one channel in X.lanes neighbouring tiles. #}
{% macro declarations() %}
typedef source_t S;
typedef VECTOR(source_t, {{ width }}) V;

// Declares where the tile lies. `rest` holds its number, and is left with that of its image.
#define PLACE_TILE(rest) \
  const index_t tile_x = DIVMOD(rest, tiles_x); \
  const index_t tile_y = DIVMOD(rest, tiles_y); \
{% if is_volume %}
  const index_t target_z = DIVMOD(rest, target_slices); \
{% endif %}
  const index_t source_y = source_start[0] + tile_y * {{ Y.source_step }}; \
  const index_t source_x = source_start[1] + tile_x * {{ X.source_step * X.lanes }}; \
  const index_t target_y = target_start[0] + tile_y * {{ Y.size }}; \
  const index_t target_x = target_start[1] + tile_x * {{ X.size * X.lanes }}

// The offset of the tile's first value, which AT expects in <name>_first.
#define FIRST_PIXEL(name, plane) (((plane) * name##_sizes[0] + name##_y) * name##_sizes[1] + name##_x)
{% if is_volume %}
#define SLICE(name, volume) ((volume) * name##_depth + name##_z)
#define source_depth source_slices
#define target_depth target_slices.value
{% else %}
#define SLICE(name, image) (image)
{% endif %}
{% if channels_last %}
#define FIRST_OF_CHANNEL(name, image) (FIRST_PIXEL(name, SLICE(name, image)) * channels.value + channel)
#define AT(name, y, x) (name##_first + ((y) * name##_sizes[1] + (x)) * channels.value)
{% else %}
#define FIRST_OF_CHANNEL(name, image) FIRST_PIXEL(name, SLICE(name, (image) * channels.value + channel))
#define AT(name, y, x) (name##_first + ((y) * name##_sizes[1] + (x)))
{% endif %}
#define HAS_ROW(name, y) ((uint)(name##_y + (y)) < (uint)name##_sizes[0])
#define HAS_COLUMN(name, x) ((uint)(name##_x + (x)) < (uint)name##_sizes[1])
#define VALUE_OR_ZERO(name, y, x) DECODE({{ width }}, name)(HAS_ROW(name, y) & HAS_COLUMN(name, x) \
  ? READ({{ width }}, name##_stored, name + AT(name, y, x)) : (VECTOR(name##_stored, {{ width }}))(0))

{% if X.lanes > 1 %}
{% set mask = "long8" if source.dtype.value == "double" else "int8" %}
#define LANES ((int8)(0, 1, 2, 3, 4, 5, 6, 7))
#define INSIDE(first, step, size) convert_{{ mask }}(as_uint8((int)(first) + (step) * LANES) < (uint)(size))
#define MASKED(value, mask) as_{{ source.dtype.value }}8(as_{{ mask }}(value) & (mask))
#define IN_ROW(name, value, x, step) MASKED(value, INSIDE(name##_x + (x), step, name##_sizes[1]))

INLINE V gather(__global const source_stored* source, index_t first, int step, index_t span) {
  V value;
  for (int lane = 0; lane < 8; lane++) {
    LANE(S, value, lane) = LOAD(source, clamp(first + lane * step, (index_t)0, span - 1));
  }
  return value;
}
{% endif %}
{% endmacro %}

{# In a loop, declares the source's slice that `slice_tap` brings to the tile's, or goes on if there is none. #}
{% macro find_slice(is_backward=false) %}
  {% if is_backward %}
  index_t source_z = target_z + slice_padding - slice_tap * slice_dilation;
  if (source_z < 0 || DIVMOD(source_z, slice_stride) || source_z >= source_slices) continue;
  {% else %}
  const index_t source_z = target_z * slice_stride.value + slice_tap * slice_dilation - slice_padding;
  if (source_z < 0 || source_z >= source_slices) continue;
  {% endif %}
{% endmacro %}

{# Declares `window`, with the values at these offsets. A vector that overhangs its row is read whole and masked,
   unless it would leave the tensor. #}
{% macro read_window(window, name, ys, xs) %}
  V {{ window }}[{{ ys | length }}][{{ xs | length }}];
  {% if X.lanes == 1 %}
  {% for y in ys %}
  {% set row = loop.index0 %}
  {% for x in xs %}
  {{ window }}[{{ row }}][{{ loop.index0 }}] = VALUE_OR_ZERO({{ name }}, {{ y }}, {{ x }});
  {% endfor %}
  {% endfor %}
  {% else %}
  {% set step = X.source_step if name == "source" else X.size %}
  {
    const int ys[] = { {{ ys | join(", ") }} }, xs[] = { {{ xs | join(", ") }} };
    _Pragma("nounroll") for (int row = 0; row < {{ ys | length }}; row++) {
      const index_t first = AT({{ name }}, ys[row], 0);
      if (!HAS_ROW({{ name }}, ys[row])) {
        UNROLL for (int i = 0; i < {{ xs | length }}; i++) {{ window }}[row][i] = 0;
      {% if step <= 2 %}
      } else if (first + {{ xs | first }} >= 0 && first + {{ (xs | last) + 8 * step }} <= {{ name }}_span) {
        UNROLL for (int i = 0; i < {{ xs | length }}; i++) {
          V value = LOADN(8, {{ name }}, (long)first + xs[i]);
          {% if step == 2 %}
          value = (V)(value.even, LOADN(8, {{ name }}, (long)first + xs[i] + 8).even);
          {% endif %}
          {{ window }}[row][i] = IN_ROW({{ name }}, value, xs[i], {{ step }});
        }
      {% endif %}
      } else {
        _Pragma("nounroll") for (int i = 0; i < {{ xs | length }}; i++) {
          const V value = gather({{ name }}, first + xs[i], {{ step }}, {{ name }}_span);
          {{ window }}[row][i] = IN_ROW({{ name }}, value, xs[i], {{ step }});
        }
      }
    }
  }
  {% endif %}
{% endmacro %}

{# Calls back with each product's row, column and tap, `value` being in scope. The tile's shorter axis is outermost,
   so that few taps are in use at a time. #}
{% macro products() %}
  {% set body = caller %}
  {% set by_rows = Y.size <= X.size %}
  {% set ys, xs = Y.reads | map("first") | list, X.reads | map("first") | list %}
  {{ read_window("window", "source", ys, xs) if X.lanes > 1 }}
  {% for outer in (Y if by_rows else X).reads %}
  {% for inner in (X if by_rows else Y).reads %}
  {% set (y, rows), (x, columns) = (outer, inner) if by_rows else (inner, outer) %}
  {
    {% if X.lanes > 1 %}
    const V value = window[{{ ys.index(y) }}][{{ xs.index(x) }}];
    {% else %}
    const V value = VALUE_OR_ZERO(source, {{ y }}, {{ x }});
    {% endif %}
    {% for row, tap_y in rows %}
    {% for column, tap_x in columns %}
    {{ body(row, column, tap_y * filter[1] + tap_x) | trim }}
    {% endfor %}
    {% endfor %}
  }
  {% endfor %}
  {% endfor %}
{% endmacro %}

{# Adds up each of a GPU work-item's `own` sums over every `lanes`-th item, and calls back with `index` and `total`
   in scope. Eight sums at a time: 32 work-items fold each to 32 values, and one for each lane adds what is left. #}
{% macro add_across_items(count, lanes) %}
  __local S scalars[8][{{ local_size[0] }}], folded[8][33];
  const int which = item / 32, part = item % 32;
  {% for start in range(0, count, 8) %}
  UNROLL for (int i = 0; i < {{ [8, count - start] | min }}; i++) scalars[i][item] = own[{{ start }} + i];
  BARRIER();
  {
    S total = 0;
    UNROLL for (int i = 0; i < {{ local_size[0] }}; i += 32) total += scalars[which][i + part];
    folded[which][part] = total;
  }
  BARRIER();
  if (part < {{ lanes }} && {{ start }} + which < {{ count }}) {
    const int index = {{ start }} + which;
    S total = 0;
    UNROLL for (int i = 0; i < 32; i += {{ lanes }}) total += folded[which][i + part];
    {{ caller() }}
  }
  {% endfor %}
{% endmacro %}
