{# Each work-group folds `chunk` elements into one. V is a vector of T. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
typedef out_t T;
{% for type, suffix in (("T", ""), ("VECTOR(out_t, %d)" % width, "_vector")) %}
INLINE {{ type }} combine{{ suffix }}(const {{ type }} a, const {{ type }} b) { return {{ fold.combine }}; }
INLINE {{ type }} term{{ suffix }}(const {{ type }} a, const T order) {
  typedef {{ type }} V;
  return {{ fold.term }};
}
{% endfor %}
{% set items = local_size[0] %}

{% call batchable_kernel("__local T shared[%d];" % items) %}
  const int item = get_local_id(0);
  const index_t first = group * chunk;
  const index_t end = min(first + chunk, count);
  const index_t vectors_end = end - (end - first) % {{ width }};
  VECTOR(out_t, {{ width }}) lanes = {{ fold.identity }};
  _Pragma("unroll 4") for (index_t at = first + item * {{ width }}; at < vectors_end; at += {{ items * width }}) {
    lanes = combine_vector(lanes, term_vector(CONVERT(out_t, {{ width }})(LOADN({{ width }}, x, at)), order));
  }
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
