{# Each bin of a region covers whole pixels. It takes their maximum, or where it is position-sensitive their mean. #}
{% from "ops/vision/bins.cl" import for_each_bin, visit with context %}
typedef image_t T;

typedef struct { index_t first, end; } span_t;

// torchvision's maximum includes a region's last pixel. Its mean does not, nor the image's last.
INLINE span_t find_span(const T low, const T high, const index_t bin, const index_t bins, const index_t size) {
  const int last = {{ 0 if is_position_sensitive else 1 }};
  const T start = round(low), length = fmax(round(high) - start + last, 1) / bins, limit = size - 1 + last;
  const span_t span = {fmin(fmax(start + floor(bin * length), 0), limit),
                       fmin(fmax(start + ceil((bin + 1) * length), 0), limit)};
  return span;
}

{% call for_each_bin() %}
  #define CORNER(number) ((T)LOAD(regions, 5 * region + number) * scale)
  const span_t down = find_span(CORNER(2), CORNER(4), bin_row, bin_rows.value, height);
  const span_t across = find_span(CORNER(1), CORNER(3), bin_column, bin_columns.value, width);
  const bool is_empty = !is_valid || down.end <= down.first || across.end <= across.first;
{% if is_position_sensitive %}
  const T pixels = is_empty ? 1 : (down.end - down.first) * (across.end - across.first), weight = 1;
  T value = {{ 0 if action == "forward" else "LOAD(pooled, bin) / pixels" }};
  for (index_t row = down.first; !is_empty && row < down.end; row++) {
    for (index_t column = across.first; column < across.end; column++) {
      const index_t at = plane + row * strides[2] + column * strides[3];
      {{ visit() }}
    }
  }
  {% if action == "forward" %}
  STORE(pooled, bin, value / pixels);
  {% endif %}
{% elif action == "forward" %}
  T most = is_empty ? 0 : -FLT_MAX;
  index_t best = -1;
  for (index_t row = down.first; !is_empty && row < down.end; row++) {
    for (index_t column = across.first; column < across.end; column++) {
      const T value = LOAD(image, plane + row * strides[2] + column * strides[3]);
      if (value > most) most = value, best = row * width + column;
    }
  }
  STORE(pooled, bin, most);
  STORE(notes, bin, best);
{% else %}
  const index_t best = LOAD(notes, bin), at = plane + best;
  if (is_valid && best >= 0 && best < height * width) {
    const T value = LOAD(pooled, bin), weight = 1;
    {{ visit() }}
  }
{% endif %}
{% endcall %}
