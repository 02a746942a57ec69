{# The CPU finds a window's start in the input's own precision, so each step here rounds to it. #}
#define ROUNDED(value) DECODE(1, x)(ENCODE(1, x)((x_t)(value)))
{% call kernel_for_each("output") %}
  index_t plane = output;
  {% for d in range(rank) | reverse %}
  const index_t point{{ d }} = DIVMOD(plane, output_sizes[{{ d }}]);
  {% endfor %}
  index_t first = plane;
  {% for d in range(rank) %}
  first *= input_sizes[{{ d }}];
  const index_t last_start{{ d }} = input_sizes[{{ d }}] - window[{{ d }}];
  index_t start{{ d }} = last_start{{ d }};
  if (point{{ d }} < output_sizes[{{ d }}].value - 1) {
    const x_t sample = LOAD(samples, plane * {{ rank }} + {{ 1 - d if rank == 2 else d }});
    const x_t alpha = ROUNDED(ROUNDED(last_start{{ d }}) / ROUNDED(output_sizes[{{ d }}].value - 1));
    const index_t start =
        (index_t)ROUNDED(ROUNDED(ROUNDED(point{{ d }}) + sample) * alpha) - (index_t)ROUNDED(sample * alpha);
    start{{ d }} = clamp(start, (index_t)0, last_start{{ d }});
  }
  {% endfor %}

  x_t largest = 0;
  index_t best = -1;
  {% for d in range(rank) %}
  for (index_t at{{ d }} = start{{ d }}; at{{ d }} < start{{ d }} + window[{{ d }}]; at{{ d }}++) {
  {% endfor %}
    index_t at = 0;
    {% for d in range(rank) %}
    at = at * input_sizes[{{ d }}] + at{{ d }};
    {% endfor %}
    const x_t value = LOAD(x, first + at);
    if (value > largest || value != value || best < 0) {
      largest = value;
      best = at;
    }
  {{ "}" * rank }}
  STORE(y, output, largest);
  indices[output] = best;
{% endcall %}
