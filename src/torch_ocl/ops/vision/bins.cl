{# The frame of a kernel that pools regions.
   "forward" and "atomic" give a work-item one bin. "ordered" gives it a channel of the gradient, so that none race. #}
{% from "kernels/atomic.cl" import atomic_sum with context %}

{# Adds a pixel's part to `value`, or for a gradient `value`'s part to the pixel. #}
{% macro visit() %}
{% if action == "forward" %}
value += weight * LOAD(image, at);
{% elif action == "ordered" %}
image[at] += weight * value;
{% else %}
const T b = weight * value;
{{ atomic_sum("image + at", "float") }}
{% endif %}
{% endmacro %}

{% macro for_each_bin() %}
{% set body %}
  const T batch = LOAD(regions, 5 * region);
  const bool is_valid = batch > -1 && batch < images;
  if (!is_valid) RAISE(failure);
  const index_t bin = ((region * channels.value + channel) * bin_rows.value + bin_row) * bin_columns.value + bin_column;
  {% if is_position_sensitive %}
  const index_t source = (channel * bin_rows.value + bin_row) * bin_columns.value + bin_column;
  {% else %}
  const index_t source = channel;
  {% endif %}
  {% if is_position_sensitive and action == "forward" %}
  STORE(notes, bin, source);
  {% endif %}
  const index_t plane = (is_valid ? (index_t)batch : 0) * strides[0] + source * strides[1];
{{ caller() }}
{% endset %}
{% if action == "ordered" %}
{% call kernel_for_each("channel") %}
  for (index_t region = 0; region < region_count; region++) {
    for (index_t bin_row = 0; bin_row < bin_rows.value; bin_row++) {
      for (index_t bin_column = 0; bin_column < bin_columns.value; bin_column++) {
        {{ body }}
      }
    }
  }
{% endcall %}
{% else %}
{% call kernel_for_each("item") %}
  index_t region = item;
  const index_t bin_column = DIVMOD(region, bin_columns);
  const index_t bin_row = DIVMOD(region, bin_rows);
  const index_t channel = DIVMOD(region, channels);
  {{ body }}
{% endcall %}
{% endif %}
{% endmacro %}
