{# `starts` has the first position of each phase, along each axis. A position in no phase lies under no tap. #}
{% call kernel() %}
  const index_t first = (index_t)get_group_id(0) * {{ ELEMENTS * local_size[0] }} + get_local_id(0);
  input_t values[{{ ELEMENTS }}];
  UNROLL for (int i = 0; i < {{ ELEMENTS }}; i++) {
    index_t rest = MIN(first + i * {{ local_size[0] }}, count - 1), offset = 0, position, start;
    index_t phase_stride = strides[0];
    bool is_met = true;
    {% for axis in range(stride | length) | reverse %}
    position = DIVMOD(rest, sizes[{{ axis + 1 }}]);
    start = position % {{ stride[axis] }};
    offset += position / {{ stride[axis] }} * strides[{{ axis + 3 }}];
    {% for start in starts[axis] %}
    {{ "else " if not loop.first }}if (start == {{ start }}) offset += {{ loop.index0 }} * phase_stride;
    {% endfor %}
    else is_met = false;
    phase_stride *= {{ starts[axis] | length }};
    {% endfor %}
    const index_t channel = DIVMOD(rest, sizes[0]);
    offset += rest * strides[1] + channel * strides[2];
    values[i] = is_met ? LOAD(phases, offset) : {{ "LOAD(bias, channel)" if bias else 0 }};
  }
  UNROLL for (int i = 0; i < {{ ELEMENTS }}; i++) {
    if (first + i * {{ local_size[0] }} < count) STORE(input, first + i * {{ local_size[0] }}, values[i]);
  }
{% endcall %}
