{# Max pooling's gradient on a CPU: a work-item owns a whole plane, so it may add wherever the indices point. #}
{% call kernel() %}
  const index_t inputs = 1{% for d in range(input_sizes.length) %} * input_sizes[{{ d }}].value{% endfor %};
  const index_t outputs = 1{% for d in range(output_sizes.length) %} * output_sizes[{{ d }}].value{% endfor %};
  __global target_t* const plane = target + get_group_id(0) * inputs;
  for (long at = 0; at < inputs; at++) plane[at] = 0;
  const long first = get_group_id(0) * outputs;
  for (long at = first; at < first + outputs; at++) {
    const long chosen = indices[at];
    if (chosen >= 0 && chosen < inputs) plane[chosen] += source[at];
  }
{% endcall %}
