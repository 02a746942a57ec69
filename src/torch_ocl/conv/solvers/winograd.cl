{# One tile of one channel, multiplied by `matrix` from both sides: from the images to their spectrum, or back.
   With `measures`, the spectrum has three more points. Going back, `tally` counts the tiles that cannot be trusted. #}
{% include "conv/solvers/winograd_tile.cl" %}
{% set rows, columns = matrix | length, matrix[0] | length %}
{% set points = ([rows, columns] | max) ** 2 %}
{% macro combination(factors, value) -%}
  {% for factor in factors %}{% if factor %}{{ "%+.9ef" % factor }} * {{ value % loop.index0 }} {% endif %}{% endfor %}
{%- endmacro %}
#define POINT(i) spectrum[(i) * count + item]

{% call kernel_for_each("item") %}
  PLACE_TILE(item);
  float given[{{ columns }}][{{ columns }}], halfway[{{ rows }}][{{ columns }}], made[{{ rows }}][{{ rows }}];
  {% if restores %}
  if (image >= images_sizes[0]) return;
  UNROLL for (int i = 0; i < {{ points }}; i++) given[i / {{ columns }}][i % {{ columns }}] = POINT(i);
  {% else %}
  READ_WINDOW(given, {{ columns }}, images, channel);
  {% endif %}
  UNROLL for (int x = 0; x < {{ columns }}; x++) {
    {% for factors in matrix %}
    halfway[{{ loop.index0 }}][x] = {{ combination(factors, "given[%d][x]") }};
    {% endfor %}
  }
  UNROLL for (int y = 0; y < {{ rows }}; y++) {
    {% for factors in matrix %}
    made[y][{{ loop.index0 }}] = {{ combination(factors, "halfway[y][%d]") }};
    {% endfor %}
  }

  {% if restores %}
  bool is_sound = {{ "is_trusted((float4)(POINT(16), POINT(17), POINT(18), 0.0f))" if measures else "true" }};
  UNROLL for (int i = 0; i < {{ rows * rows }}; i++) {
    const index_t y = tile_y + i / {{ rows }}, x = tile_x + i % {{ rows }};
    const float value = made[i / {{ rows }}][i % {{ rows }}];
    if (IS_INSIDE(images, y, x)) ELEMENT(images, image, channel, y, x) = value{{ " + bias[channel]" if bias }};
    is_sound &= IS_FINITE(value);
  }
  if (!is_sound) {
    {% if doubts %}
    const int slot = atomic_inc(tally);
    if (slot < tally_limit) doubts[slot] = item;
    {% else %}
    tally[0] = tally_limit + 1;
    {% endif %}
  }
  {% else %}
  UNROLL for (int i = 0; i < {{ points }}; i++) POINT(i) = made[i / {{ rows }}][i % {{ rows }}];
  {% if measures and columns == 3 %}
  const float4 measured = measure_filter(given);
  {% elif measures %}
  const float4 measured = measure_window(given, tile_y + 1 < result_sizes[0], tile_x + 1 < result_sizes[1]);
  {% endif %}
  {{ "POINT(16) = measured.x, POINT(17) = measured.y, POINT(18) = measured.z;" if measures }}
  {% endif %}
{% endcall %}
