{# One tile of one channel, multiplied by `matrix` from both sides: from the images to their spectrum, or back. #}
{% set rows, columns = matrix | length, matrix[0] | length %}
{% macro combination(factors, value) -%}
  {% for factor in factors %}{% if factor %}{{ "%+.9ef" % factor }} * {{ value % loop.index0 }} {% endif %}{% endfor %}
{%- endmacro %}

{% call kernel_for_each("item") %}
  index_t rest = item;
  index_t at[4];  // image, channel, and the tile's row and column
  {% for dim in order | reverse %}
  at[{{ dim }}] = DIVMOD(rest, counts[{{ dim }}]);
  {% endfor %}
  const index_t top = at[2] * step - padding[0];
  const index_t left = at[3] * step - padding[1];
  const index_t first = at[0] * strides[0] + at[1] * strides[1] + top * strides[2] + left * strides[3];
#define IS_INSIDE(y, x) (top + y >= 0 && top + y < sizes[0] && left + x >= 0 && left + x < sizes[1])
#define PIXEL(y, x) images[first + y * strides[2] + x * strides[3]]

  float halfway[{{ rows }}][{{ columns }}];
  UNROLL for (int x = 0; x < {{ columns }}; x++) {
    float column[{{ columns }}];
    UNROLL for (int y = 0; y < {{ columns }}; y++) {
      {% if restores %}
      column[y] = spectrum[(y * {{ columns }} + x) * count + item];
      {% else %}
      column[y] = IS_INSIDE(y, x) ? PIXEL(y, x) : 0;
      {% endif %}
    }
    {% for factors in matrix %}
    halfway[{{ loop.index0 }}][x] = {{ combination(factors, "column[%d]") }};
    {% endfor %}
  }
  UNROLL for (int y = 0; y < {{ rows }}; y++) {
    float row[{{ rows }}];
    {% for factors in matrix %}
    row[{{ loop.index0 }}] = {{ combination(factors, "halfway[y][%d]") }};
    {% endfor %}
    UNROLL for (int x = 0; x < {{ rows }}; x++) {
      {% if restores %}
      if (IS_INSIDE(y, x)) PIXEL(y, x) = row[x]{{ " + bias[at[1]]" if bias }};
      {% else %}
      spectrum[(y * {{ rows }} + x) * count + item] = row[x];
      {% endif %}
    }
  }
{% endcall %}
