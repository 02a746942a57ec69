{# Each loop sums into its own variable, which keeps long sums accurate.
   Axes are (batch or filter, channel, z, y, x). Positions along the last three are in0, tap0, out0, in1 and so on. #}
#define ELEMENT(tensor, first, second, position) LOAD(tensor, \
  (first) * tensor##_strides[0] + (second) * tensor##_strides[1] + position##0 * tensor##_strides[2] + \
  position##1 * tensor##_strides[3] + position##2 * tensor##_strides[4])
#define INPUT_POSITION(axis) (out##axis * stride[axis].value + tap##axis * dilation[axis] - padding[axis])
{% set written = {"forward": "output", "backward_data": "input", "backward_weights": "weight"}[direction] %}

{% call kernel_for_each("item") %}
  index_t rest = first + item;
  index_t at[5];
  {% for dim in order | reverse %}
  at[{{ dim }}] = DIVMOD(rest, written_sizes[{{ dim }}]);
  {% endfor %}
  const index_t channels_in_group = weight_sizes[1];
  {% for axis in range(3) %}
  const index_t {{ {"output": "out", "input": "in", "weight": "tap"}[written] }}{{ axis }} = at[{{ axis + 2 }}];
  {% endfor %}
  input_t total = 0;

  {% if direction == "backward_weights" %}
  const index_t channel = at[0] / filters_in_group * channels_in_group + at[1];
  for (index_t image = 0; image < output_sizes[0]; image++) {
    {% for axis in range(3) %}
    input_t sum{{ axis }} = 0;
    for (index_t out{{ axis }} = 0; out{{ axis }} < output_sizes[{{ axis + 2 }}]; out{{ axis }}++) {
      const index_t in{{ axis }} = INPUT_POSITION({{ axis }});
      if (in{{ axis }} < 0 || in{{ axis }} >= input_sizes[{{ axis + 2 }}]) continue;
    {% endfor %}
      sum2 += ELEMENT(input, image, channel, in) * ELEMENT(output, image, at[0], out);
    {% for axis in (2, 1, 0) %}
    }
    {{ "sum%d" % (axis - 1) if axis else "total" }} += sum{{ axis }};
    {% endfor %}
  }
  {% else %}
  {% for axis in range(3) %}
  for (index_t tap{{ axis }} = 0; tap{{ axis }} < weight_sizes[{{ axis + 2 }}]; tap{{ axis }}++) {
    {% if direction == "forward" %}
    const index_t in{{ axis }} = INPUT_POSITION({{ axis }});
    if (in{{ axis }} < 0 || in{{ axis }} >= input_sizes[{{ axis + 2 }}]) continue;
    {% else %}
    index_t out{{ axis }} = in{{ axis }} + padding[{{ axis }}] - tap{{ axis }} * dilation[{{ axis }}];
    if (out{{ axis }} < 0 || DIVMOD(out{{ axis }}, stride[{{ axis }}]) ||
        out{{ axis }} >= output_sizes[{{ axis + 2 }}]) continue;
    {% endif %}
  {% endfor %}
    input_t sum = 0;
    {% if direction == "forward" %}
    const index_t first_channel = at[1] / filters_in_group * channels_in_group;
    for (index_t channel = 0; channel < channels_in_group; channel++) {
      sum += ELEMENT(input, at[0], first_channel + channel, in) * ELEMENT(weight, at[1], channel, tap);
    }
    {% else %}
    const index_t first_filter = at[1] / channels_in_group * filters_in_group;
    const index_t channel = at[1] % channels_in_group;
    for (index_t filter = first_filter; filter < first_filter + filters_in_group; filter++) {
      sum += ELEMENT(output, at[0], filter, out) * ELEMENT(weight, filter, channel, tap);
    }
    {% endif %}
    total += sum;
  {% for axis in range(3) %}
  }
  {% endfor %}
  {% endif %}

  {% if bias %}
  total += LOAD(bias, at[1] * bias_stride);
  {% endif %}
  STORE({{ written }}, first + item, total);
{% endcall %}
