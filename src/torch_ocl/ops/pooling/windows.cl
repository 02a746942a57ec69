{# What a pooling and its gradient share. Tensors are dense, in the same order of dimensions. #}
{% macro size(d) %}{{ unrolled[d].size if unrolled else "window[%d]" % d }}{% endmacro %}
{% macro stride(d) %}{{ unrolled[d].stride if unrolled else "step[%d].value" % d }}{% endmacro %}
{% macro pad(d) %}{{ unrolled[d].padding if unrolled else "padding[%d]" % d }}{% endmacro %}
{% macro spacing(d) %}{{ 1 if unrolled or not window else "dilation[%d]" % d }}{% endmacro %}

{# Declares `start<d>` and `end<d>`, the bounds of a window with its padding, and its `share<d>` of the divisor. #}
{% macro bounds(d, output) %}
  {% if window %}
  const index_t start{{ d }} = {{ output }} * {{ stride(d) }} - {{ pad(d) }};
  const index_t end{{ d }} = start{{ d }} + ({{ size(d) }} - 1) * {{ spacing(d) }} + 1;
  {% else %}
  const index_t start{{ d }} = DIVIDE({{ output }} * input_sizes[{{ d }}].value, output_sizes[{{ d }}]);
  const index_t end{{ d }} = DIVIDE(({{ output }} + 1) * input_sizes[{{ d }}].value - 1, output_sizes[{{ d }}]) + 1;
  {% endif %}
  {% if counts_padding %}
  const index_t share{{ d }} = MIN(end{{ d }}, input_sizes[{{ d }}].value + {{ pad(d) }}) - start{{ d }};
  {% else %}
  const index_t share{{ d }} = MIN(end{{ d }}, input_sizes[{{ d }}].value) - MAX(start{{ d }}, 0);
  {% endif %}
{% endmacro %}

{% macro window_divisor() -%}
(target_t)({% if divisor %}divisor{% else %}{% for d in range(rank) %}share{{ d }}{{ " * " if not loop.last }}{% endfor %}{% endif %})
{%- endmacro %}

{# The row-major index of the point (`name`0, `name`1, ...) in a plane of these sizes. #}
{% macro flat(name, sizes) -%}
{{ "(" * (rank - 1) }}{{ name }}0{% for d in range(1, rank) %} * {{ sizes }}[{{ d }}].value + {{ name }}{{ d }}){% endfor %}
{%- endmacro %}

{# Runs the caller for each of the work-item's vectors: at `offset` in the target, and at `point<d>` in its plane.
   The source's matching plane starts at `source_start`, and its points lie `pitch` apart. #}
{% macro for_each_vector(target_sizes, source_sizes) %}
  index_t rest = item;
  {% if device.is_gpu %}
  const index_t vector = DIVMOD(rest, vectors);
  {% endif %}
  const index_t row = rest;
  {% for d in range(rank if is_channels_last else rank - 1) | reverse %}
  const index_t point{{ d }} = DIVMOD(rest, {{ target_sizes }}[{{ d }}]);
  {% endfor %}
  const index_t pitch = {{ "channels.value" if is_channels_last else 1 }};
  const index_t first_plane = rest * pitch{% for d in range(rank) %} * {{ source_sizes }}[{{ d }}].value{% endfor %};
  {{ "" if device.is_gpu else "for (index_t vector = 0; vector < vectors.value; vector++)" }} {
    const index_t offset = (row * vectors.value + vector) * {{ width }};
    {% if is_channels_last %}
    const index_t source_start = first_plane + vector * {{ width }};
    {% else %}
    const index_t source_start = first_plane;
    const index_t point{{ rank - 1 }} = vector * {{ width }};
    {% endif %}
    {{ caller() }}
  }
{% endmacro %}
