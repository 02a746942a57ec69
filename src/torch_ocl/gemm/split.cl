{# Each work-item splits one chunk of eight elements. #}
{% from "gemm/planes.cl" import locate_row, write_chunk with context %}

{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t column = 8 * DIVMOD(row, chunks);
  {{ locate_row("row") }}
  start += column * step;
  float8 left;
  {% if is_whole %}
  left = (float8)(LOADN(4, source, start), LOADN(4, source, start + 4));
  {% else %}
  UNROLL for (int i = 0; i < 8; i++) LANE(float, left, i) = column + i < length ? LOAD(source, start + i * step) : 0.0f;
  {% endif %}
  {{ write_chunk("row", "column") }}
{% endcall %}
