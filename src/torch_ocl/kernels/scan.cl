{# Scans one chunk of one lane of a contiguous [outer, length, inner] tensor.
   Without `out0`, it only writes the chunk's total. `carries0` and so on are the scanned totals. #}
{% import "kernels/accumulator.cl" as state with context %}
{{ state.declare("elements0_t") }}

{% call kernel_for_each("item") %}
  index_t outer = item;
  const index_t lane = DIVMOD(outer, inner);
  const index_t number = DIVMOD(outer, chunks);
  const index_t start = number * chunk;
  const index_t end = min(length, start + chunk);
  {% if carries0 is defined %}
  const index_t carry_at = number ? item - inner.value : item;
  const state_t carry = {{ state.load_state("carries", "carry_at") }};
  {% endif %}

  state_t total;
  for (index_t position = start; position < end; position++) {
    const index_t at = (outer * length + position) * inner.value + lane;
    {% for input in range(inputs) %}
    const elements{{ input }}_t x{{ input }} = LOAD(elements{{ input }}, at);
    {% endfor %}
    const state_t element = { {{ accumulator.start | join(", ") }} };
    state_t a = element;
    if (position != start) {
      a = total;
      {{ state.merge("element") }}
    }
    total = a;
    {% if out0 is defined %}
    {% if carries0 is defined %}
    // The carry joins last, so that rounding errors stay those of a short sum.
    if (number) {
      a = carry;
      {{ state.merge("total") }}
    }
    {% endif %}
    {% for result in accumulator.results %}
    STORE(out{{ loop.index0 }}, at, {{ result }});
    {% endfor %}
    {% endif %}
  }
  {% if totals0 is defined %}
  const state_t a = total;
  {{ state.store_state("totals", "item") }}
  {% endif %}
{% endcall %}
