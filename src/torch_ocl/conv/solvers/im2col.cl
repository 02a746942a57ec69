{# The columns' sizes are (batch, group, channel, three taps, three positions). #}
{% call kernel_for_each("item") %}
  index_t rest = item;
  index_t at[{{ order | length }}];
  {% for dim in order | reverse %}
  at[{{ dim }}] = DIVMOD(rest, written_sizes[{{ dim }}]);
  {% endfor %}

  {% if adds %}
  const index_t first = at[0] * column_strides[0] + at[1] / column_sizes[2] * column_strides[1] +
                        at[1] % column_sizes[2] * column_strides[2];
  input_t sum = {{ "LOAD(bias, at[1])" if bias else 0 }};
  {% for axis in range(3) %}
  for (index_t tap{{ axis }} = 0; tap{{ axis }} < column_sizes[{{ 3 + axis }}]; tap{{ axis }}++) {
    index_t out{{ axis }} = at[{{ 2 + axis }}] + padding[{{ axis }}] - tap{{ axis }} * dilation[{{ axis }}];
    if (out{{ axis }} < 0 || DIVMOD(out{{ axis }}, stride[{{ axis }}]) ||
        out{{ axis }} >= column_sizes[{{ 6 + axis }}]) continue;
    const index_t offset{{ axis }} =
        tap{{ axis }} * column_strides[{{ 3 + axis }}] + out{{ axis }} * column_strides[{{ 6 + axis }}];
  {% endfor %}
    sum += LOAD(columns, first + offset0 + offset1 + offset2);
  {% for axis in range(3) %}
  }
  {% endfor %}
  STORE(input, item, sum);
  {% else %}
  index_t offset = at[0] * input_strides[0] + (at[1] * column_sizes[2] + at[2]) * input_strides[1];
  bool is_inside = true;
  UNROLL for (int axis = 0; axis < 3; axis++) {
    const index_t position = at[6 + axis] * stride[axis].value + at[3 + axis] * dilation[axis] - padding[axis];
    is_inside &= position >= 0 && position < input_sizes[2 + axis];
    offset += position * input_strides[2 + axis];
  }
  columns[item] = is_inside ? input[offset] : 0;
  {% endif %}
{% endcall %}
