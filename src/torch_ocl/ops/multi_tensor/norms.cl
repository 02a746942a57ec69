{# Each work-group folds `chunk` elements into one. V is a vector of T. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
typedef out_t T;
typedef VECTOR(out_t, {{ width }}) vector_t;
{% for type, suffix in (("T", ""), ("vector_t", "_vector")) %}
INLINE {{ type }} combine{{ suffix }}(const {{ type }} a, const {{ type }} b) { return {{ fold.combine }}; }
INLINE {{ type }} term{{ suffix }}(const {{ type }} a, const T order) {
  typedef {{ type }} V;
  return {{ fold.term }};
}
{% endfor %}
{% set items = local_size[0] %}

#define FOLD_VECTORS(into, start, end) \
  _Pragma("unroll 4") for (index_t at = start; at < end; at += {{ items * width }}) { \
    into = combine_vector(into, term_vector(CONVERT(out_t, {{ width }})(LOADN({{ width }}, x, at)), order)); \
  }

{% call batchable_kernel("T", items) %}
  const int item = get_local_id(0);
  const index_t first = group * chunk;
  const index_t end = min(first + chunk, count);
  const index_t vectors_end = end - (end - first) % {{ width }};
  vector_t lanes = {{ fold.identity }};
  {% if device.is_gpu %}
  FOLD_VECTORS(lanes, first + item * {{ width }}, vectors_end)
  {% else %}
  // One work-item has the whole chunk. Block by block, its rounding error stays small.
  for (index_t start = first; start < vectors_end; start += {{ 64 * width }}) {
    vector_t block = {{ fold.identity }};
    FOLD_VECTORS(block, start, MIN(start + {{ 64 * width }}, vectors_end))
    lanes = combine_vector(lanes, block);
  }
  {% endif %}
  T a = {{ fold.identity }};
  UNROLL for (int lane = 0; lane < {{ width }}; lane++) a = combine(a, LANE(T, lanes, lane));
  for (index_t at = vectors_end + item; at < end; at += {{ items }}) a = combine(a, term(LOAD(x, at), order));
  {% if items > 1 %}
  shared[item] = a;
  for (int span = {{ items // 2 }}; span > 0; span /= 2) {
    BARRIER();
    if (item < span) shared[item] = a = combine(a, shared[item + span]);
  }
  {% endif %}
  if (item == 0) STORE(out, group, {{ fold.finish }});
{% endcall %}
