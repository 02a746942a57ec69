{# Scans one chunk of one lane of a contiguous [outer, length, inner] tensor.
   Without `out`, it only writes the chunk's total. `carries` are the scanned totals. #}
{% set finds_index = totals_indices or out_indices %}
{% set T = x.dtype.value %}
{% set adds_exponentials = combine == "log_add_exp(a, b)" %}
{% if adds_exponentials %}
INLINE {{ T }} log_add_exp(const {{ T }} a, const {{ T }} b) {
  if (a == b && isinf(a)) return a;
  return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}
{% endif %}

{# Folds `b`, which comes later, into `a`. With indices, `combine` says whether `b` wins. #}
{% macro fold() %}
  {% if finds_index %}
  if ({{ combine }}) {
    a = b;
    a_index = b_index;
  }
  {% else %}
  a = {{ combine }};
  {% endif %}
{% endmacro %}

{% call kernel_for_each("item") %}
  index_t outer = item;
  const index_t lane = DIVMOD(outer, inner);
  const index_t number = DIVMOD(outer, chunks);
  const index_t start = number * chunk;
  const index_t end = min(length, start + chunk);
  {% if carries %}
  const index_t carry_at = number ? item - inner.value : item;
  const x_t carry = LOAD(carries, carry_at);
  {% endif %}

  x_t a = 0;
  long a_index = 0;
  {% if adds_exponentials %}
  x_t peak = 0, others = 0;  // apart, since a large peak would round each small term away
  {% endif %}
  for (index_t position = start; position < end; position++) {
    const index_t at = (outer * length + position) * inner.value + lane;
    const x_t b = LOAD(x, at);
    const long b_index = {{ "x_indices[at]" if x_indices else "position" }};
    if (position == start) {
      a = b;
      a_index = b_index;
      {{ "peak = b;" if adds_exponentials }}
    } else {
      {% if adds_exponentials %}
      const x_t ratio = b == peak ? 1 : exp(-fabs(b - peak));
      others = b > peak ? (others + 1) * ratio : others + ratio;
      peak = b > peak ? b : peak;
      a = peak + log1p(others);
      {% else %}
      {{ fold() }}
      {% endif %}
    }
    {% if out %}
    x_t result = a;
    long result_index = a_index;
    {% if carries %}
    // The carry joins last, so that rounding errors stay those of a short sum.
    if (number) {
      const x_t b = result;
      const long b_index = result_index;
      x_t a = carry;
      long a_index = {{ "carries_indices[carry_at]" if finds_index else 0 }};
      {{ fold() }}
      result = a;
      result_index = a_index;
    }
    {% endif %}
    STORE(out, at, result);
    {% if finds_index %}
    out_indices[at] = result_index;
    {% endif %}
    {% endif %}
  }
  {% if totals %}
  STORE(totals, item, a);
  {% if finds_index %}
  totals_indices[item] = a_index;
  {% endif %}
  {% endif %}
{% endcall %}
