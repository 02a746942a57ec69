{# A work-item copies CHUNK words of one part. `pitch`, `starts` and `lengths` count bytes. #}
typedef {{ {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}[WORD] }} word_t;
#define WORD {{ WORD }}
#define CHUNK {{ CHUNK }}

{# A binary search in branches, since an array of arguments that a variable indexes would leave the registers. #}
{% macro choose(low, high) %}
  {% if high - low == 1 %}
  source = (__global const word_t*)part{{ low }};
  group -= first_groups[{{ low }}], start = starts[{{ low }}], length = lengths[{{ low }}] / WORD;
  {% else %}
  if (group < first_groups[{{ (low + high) // 2 }}]) {
    {{ choose(low, (low + high) // 2) }}
  } else {
    {{ choose((low + high) // 2, high) }}
  }
  {% endif %}
{% endmacro %}

{% call kernel() %}
  __global const word_t* source;
  index_t group = get_group_id(0), start, length;
  {{ choose(0, lengths.length) }}
  const index_t first = (group * {{ local_size[0] }} + (int)get_local_id(0)) * CHUNK;
  const index_t end = MIN(first + CHUNK, rows * length);
  for (index_t next = first; next < end;) {
    const index_t row = rows > 1 ? next / length : 0, row_start = row * length;
    const index_t count = CHUNK == 1 ? 1 : MIN(end, row_start + length) - next;
    __global word_t* const target = (__global word_t*)(out + row * pitch + start) + (next - row_start);
    for (index_t i = 0; i < count; i++) target[i] = source[next + i];
    next += count;
  }
{% endcall %}
