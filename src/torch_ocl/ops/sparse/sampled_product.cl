{# For each entry, the dot product of a row of `a` and a row of `b`. `indices` has the rows, then the columns. #}
{% include "kernels/summation.cl" %}
#define WIDTH {{ width }}
typedef VECTOR(a_t, WIDTH) sum_t;

{% call kernel_for_each("entry") %}
  const long row = indices[entry], column = indices[count + entry];
  const bool is_inside = column >= 0 && column < columns;
  if (!is_inside) RAISE(bad_index);
  sum_t sum = 0, lost = 0;
  for (index_t k = 0; is_inside && k < depth; k += WIDTH) {
    ADD(sum_t, sum, lost, LOADN(WIDTH, a, (index_t)row * depth + k) * LOADN(WIDTH, b, (index_t)column * depth + k));
  }
  a_t total = {{ "sum" if width == 1 else "sum.s0" }};
{% for lane in "123456789abcdef"[: width - 1] %}
  total += sum.s{{ lane }};
{% endfor %}
  total *= alpha;
{% if addend %}
  total += beta * LOAD(addend, entry);
{% endif %}
  STORE(out, entry, total);
{% endcall %}
