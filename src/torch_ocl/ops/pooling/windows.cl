{# What a pooling and its gradient share. Tensors are dense, in the same order of dimensions. #}
{% macro size(d) %}{% if unrolled %}{{ unrolled[d].size }}{% else %}window[{{ d }}]{% endif %}{% endmacro %}
{% macro stride(d) %}{% if unrolled %}{{ unrolled[d].stride }}{% else %}step[{{ d }}].value{% endif %}{% endmacro %}
{% macro pad(d) %}{% if unrolled %}{{ unrolled[d].padding }}{% else %}padding[{{ d }}]{% endif %}{% endmacro %}
{% macro spacing(d) %}{% if unrolled or not window %}1{% else %}dilation[{{ d }}]{% endif %}{% endmacro %}

{# Declares `start<d>` and `end<d>`, the padded bounds of window number `name<d>`, and its `share<d>` of the divisor. #}
{% macro bounds(d, name) %}
  {% if window %}
  const index_t start{{ d }} = {{ name }}{{ d }} * {{ stride(d) }} - {{ pad(d) }};
  const index_t end{{ d }} = start{{ d }} + ({{ size(d) }} - 1) * {{ spacing(d) }} + 1;
  {% else %}
  const index_t start{{ d }} = DIVIDE({{ name }}{{ d }} * input_sizes[{{ d }}].value, output_sizes[{{ d }}]);
  const index_t end{{ d }} =
      DIVIDE(({{ name }}{{ d }} + 1) * input_sizes[{{ d }}].value - 1, output_sizes[{{ d }}]) + 1;
  {% endif %}
  {% if counts_padding %}
  const index_t share{{ d }} = MIN(end{{ d }}, input_sizes[{{ d }}].value + {{ pad(d) }}) - start{{ d }};
  {% else %}
  const index_t share{{ d }} = MIN(end{{ d }}, input_sizes[{{ d }}].value) - MAX(start{{ d }}, 0);
  {% endif %}
{% endmacro %}

{% macro window_divisor() -%}
(target_t)({% if divisor %}divisor{% else %}share0{% for d in range(1, rank) %} * share{{ d }}{% endfor %}{% endif %})
{%- endmacro %}

{# The row-major index of the point (`name`0, `name`1, ...) in a plane of these sizes. #}
{% macro flat(name, sizes) -%}
{{ "(" * (rank - 1) }}{{ name }}0
{%- for d in range(1, rank) %} * {{ sizes }}[{{ d }}].value + {{ name }}{{ d }}){% endfor %}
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
    {% if device.is_gpu %}
    const index_t column = vector * {{ width }}, offset = (row * vectors.value + vector) * {{ width }};
    {% else %}
    // A row's last vector may overlap the one before.
    const index_t column = MIN(vector * {{ width }}, row_size - {{ width }}), offset = row * row_size + column;
    {% endif %}
    {% if is_channels_last %}
    const index_t source_start = first_plane + column;
    {% else %}
    const index_t source_start = first_plane;
    const index_t point{{ rank - 1 }} = column;
    {% endif %}
    {{ caller() }}
  }
{% endmacro %}
