{# A work-item scans one chunk of `lanes` neighbouring lanes of a contiguous [outer, length, inner] tensor.
   Without `out0`, it only writes the chunk's total. `carries0` and so on are the scanned totals. #}
{% import "kernels/accumulator.cl" as state with context %}
{{ state.declare(compute | c_type) }}
{% set has_out, has_carries = out0 is defined, carries0 is defined %}
#define LANES {{ lanes }}
#define AHEAD 8  // elements that are loaded before the first is stored
#define EACH_LANE for (int lane = 0; lane < {{ "width" if lanes > 1 else 1 }}; lane++)
{% set is_row = lanes == 1 and not device.is_gpu %}
#define AT(position) ((outer * length + (position)){{ " * inner + first_lane + lane" if not is_row }})

{# Adds the element at `position` to the lane's total, and stores the result. #}
{% macro take(is_first, stores_vectors) %}
  {% for input in range(inputs) %}
  const {{ state.input_type(input) }} x{{ input }} = loaded{{ input }}[k];
  {% endfor %}
  const state_t element = { {{ accumulator.start | join(", ") }} };
  {% if is_first %}
  state_t a = element;
  {% if has_carries and not accumulator.drifts %}
  if (number) {
    const state_t carry = {{ state.load_state("carries", "state_at + lane - inner") }};
    a = carry;
    {{ state.merge("element") }}
  }
  {% endif %}
  {% else %}
  state_t a = running[lane];
  {{ state.merge("element") }}
  {% endif %}
  running[lane] = a;
  {% if has_carries and accumulator.drifts %}
  // The carry joins last, so that rounding errors stay those of a short sum.
  if (number) {
    const state_t carry = {{ state.load_state("carries", "state_at + lane - inner") }};
    a = carry;
    {{ state.merge("running[lane]") }}
  }
  {% endif %}
  {% for result in accumulator.results if has_out %}
  {% if stores_vectors %}
  LANE(out{{ loop.index0 }}_t, results{{ loop.index0 }}, k) = {{ result }};
  {% else %}
  STORE(out{{ loop.index0 }}, AT(position), {{ result }});
  {% endif %}
  {% endfor %}
{% endmacro %}

{# Takes `size` elements of the lane from `first` on. #}
{% macro take_from(first, size, is_first=false) %}
  {
    {% for input in range(inputs) %}
    {{ state.input_type(input) }} loaded{{ input }}[{{ size }}];
    UNROLL for (int k = 0; k < {{ size }}; k++) loaded{{ input }}[k] = LOAD(elements{{ input }}, AT({{ first }} + k));
    {% endfor %}
    {# A CPU converts a vector to 16 bits in the time of one element. #}
    {% set vectors = accumulator.results if has_out and is_row and size != 1 else () %}
    {% for result in vectors %}
    VECTOR(out{{ loop.index0 }}_t, AHEAD) results{{ loop.index0 }};
    {% endfor %}
    {{ "EACH(k, AHEAD)" if device.is_gpu and size != 1 else "UNROLL for (int k = 0; k < " ~ size ~ "; k++)" }} {
      const index_t position = {{ first }} + k;
      {{ take(is_first, vectors) }}
    }
    {% for result in vectors %}
    STOREN(AHEAD, out{{ loop.index0 }}, AT({{ first }}), results{{ loop.index0 }});
    {% endfor %}
  }
{% endmacro %}

{% call kernel() %}
  const index_t first_item = get_global_id(0) * batch;
  for (index_t item = first_item; item < MIN(count, first_item + batch); item++) {
    index_t outer = item;
    const index_t first_lane = DIVMOD(outer, blocks) * LANES;
    const index_t state_at = outer * inner + first_lane;
    const index_t number = DIVMOD(outer, chunks);
    const int width = MIN(LANES, inner - first_lane);
    const index_t end = MIN(length, (number + 1) * chunk);
    index_t next = number * chunk;

    state_t running[LANES];
    EACH_LANE {{ take_from("next", 1, is_first=true) }}
    next++;
    {% if device.is_gpu or is_row and has_out and out0.dtype.name in ("float16", "bfloat16") %}
    for (; next + AHEAD <= end; next += AHEAD) EACH_LANE {{ take_from("next", "AHEAD") }}
    {% endif %}
    for (; next < end; next++) EACH_LANE {{ take_from("next", 1) }}
    {% if not has_out %}
    EACH_LANE {
      const state_t a = running[lane];
      {{ state.store_state("totals", "state_at + lane") }}
    }
    {% endif %}
  }
{% endcall %}
