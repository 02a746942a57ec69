{# A work-item makes one byte, whose high half comes first. BOUNDS lie between the codes, as ORDER sorts them. #}
{% include "ops/bitsandbytes/codes.cl" %}

INLINE uint nearest_code(const float y) {
  uint code = {{ ORDER[0] }};
  {% for bound in BOUNDS %}
  code = y <= {{ bound.hex() }}f ? code : {{ ORDER[loop.index] }};
  {% endfor %}
  return code;
}

{% call kernel_for_each("byte") %}
  const index_t i = 2 * byte;
  if (i >= size) {
    out[byte] = 0;
    return;
  }
  const index_t block = DIVIDE(i, block_size);
  const float peak = absmax[block];
  const bool is_whole = block < whole_blocks;
  const float second = i + 1 < size ? normalised(LOAD(x, i + 1), peak, is_whole) : 0;
  out[byte] = nearest_code(normalised(LOAD(x, i), peak, is_whole)) << 4 | nearest_code(second);
{% endcall %}
