{# Each work-item splits one chunk of `width` elements. #}
{% from "gemm/loaders/planes.cl" import locate_row, write_planes with context %}

{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t column = {{ width }} * DIVMOD(row, chunks);
  {{ locate_row("row") }}
  start += column * step;
  float{{ width }} left;
  {% if is_whole %}
  left = LOADN({{ width }}, source, start);
  {% else %}
  UNROLL for (int i = 0; i < {{ width }}; i++) {
    LANE(float, left, i) = column + i < length ? LOAD(source, start + i * step) : 0.0f;
  }
  {% endif %}
  {{ write_planes("row", "column", width) }}
{% endcall %}
