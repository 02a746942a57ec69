{# A work-group is `slots` results by `lanes` work-items that share one. Along a row, neighbouring work-items are
   lanes. Down columns they are slots, each with a vector of results. A lane loads a batch of steps at once, and the
   sweep runs backwards from the batch that is still in registers, through those likeliest to be in the cache. #}
{% import "kernels/reduction/parts.cl" as parts with context %}
{% import "kernels/reduction/state.cl" as state with context %}
{% set width, batch, group_size = vectors.width, vectors.batch, local_size[0] %}
{% set owned = width if is_columns else 1 %}
{% set k = "k" if is_columns else "0" %}
{{ state.compute_on(1) }}
{% if reducer %}
{{ state.declare_state() }}
{{ state.declare_shuffles() }}
{% endif %}

{% macro lanes_of(access) %}{{ 1 if access.is_broadcast else width }}{% endmacro %}

{% macro values(access) -%}
{% set data, at, count = access.name ~ "_data", access.name ~ "_at", lanes_of(access) | int %}
{% if not access.is_cached %}
UNPACK({{ count }}, {{ data }})({{ access.name }}_bits[u])
{%- elif access.itemsize * count > 16 %}
(VECTOR({{ data }}_t, {{ count }}))(
    LOADN({{ count // 2 }}, {{ data }}, {{ at }}), LOADN({{ count // 2 }}, {{ data }}, {{ at }} + {{ count // 2 }}))
{%- else %}
LOADN({{ count }}, {{ data }}, {{ at }})
{%- endif %}
{%- endmacro %}

{% macro for_each_step() %}
  UNROLL for (int u = 0; u < {{ batch }}; u++) {
    const index_t step = base + (u << lane_bits);
    const index_t first = {% if is_columns %}step{% else %}head + step * {{ width }}{% endif %};
    if (step < end) {
      {{ caller() }}
    }
  }
{% endmacro %}

{% macro load_batch(tensors) %}
  {% set tensors = tensors | rejectattr("is_cached") | list %}
  // Clearing first tells the compiler that the batch before is dead.
  {% for access in tensors %}
  UNROLL for (int u = 0; u < {{ batch }}; u++) {{ access.name }}_bits[u] = 0;
  {% endfor %}
  {% call for_each_step() %}
  {{ parts.locate_element("first", tensors) }}
  {% for access in tensors %}
  {{ access.name }}_bits[u] = LOAD_PACKED({{ lanes_of(access) }}, {{ access.name }}_data, {{ access.name }}_at);
  {% endfor %}
  {% endcall %}
{% endmacro %}

{# Runs the caller's statements on each element of the step's vectors. #}
{% macro for_each_element(tensors) %}
  {% for access in tensors %}
  const VECTOR({{ access.name }}_data_t, {{ lanes_of(access) }}) {{ access.name }}_vector = {{ values(access) }};
  {% endfor %}
  UNROLL for (int k = 0; k < {{ width }}; k++) {
    {% for access in tensors %}
    const {{ parts.input_type(access) }} {{ access.name }} =
        LANE({{ access.name }}_data_t, {{ access.name }}_vector, {{ 0 if access.is_broadcast else "k" }});
    {% endfor %}
    {{ caller() }}
  }
{% endmacro %}

{# Runs the caller's statements on the elements before a row's first vector and after its last. #}
{% macro for_each_edge(tensors) %}
  {% if vectors.is_ragged %}
  const index_t edges = is_live && split == 0 ? row_length - steps * {{ width }} : 0;
  for (index_t edge = lane; edge < edges; edge += lanes) {
    const index_t position = edge < head ? edge : edge + steps * {{ width }};
    {{ parts.locate_element("position", parts.streams) }}
    {% for access in tensors %}
    const T {{ access.name }} = LOAD({{ access.name }}_data, {{ access.name }}_at);
    {% endfor %}
    {{ caller() }}
  }
  {% endif %}
{% endmacro %}

{% macro take() %}
  {{ parts.bind(parts.parameter_names, k) }}
  state_t a = states[{{ k }}];
  {{ reducer.take }}
  states[{{ k }}] = a;
{% endmacro %}

{% macro map() %}
  {{ parts.bind(parts.parameter_names + parts.shared_names, k) }}
  {% for access in parts.outputs %}
  T {{ access.name }};
  {% endfor %}
  {{ sweep_code }}
{% endmacro %}

{% call kernel() %}
  const int item = get_local_id(0);
  const int lanes = 1 << lane_bits;
  const int slot_bits = {{ group_size.bit_length() - 1 }} - lane_bits;
  const int lane = {{ "item >> slot_bits" if is_columns else "item & (lanes - 1)" }};
  const int slot = {{ "item & ((1 << slot_bits) - 1)" if is_columns else "item >> lane_bits" }};
  // A sweep on its own starts where the launch before it ended.
  index_t split = {{ "get_group_id(0)" if reducer else "get_num_groups(0) - 1 - get_group_id(0)" }};
  const index_t result = ((DIVMOD(split, tiles) << slot_bits) + slot) * {{ owned }};
  const bool is_live = result < result_count;
  {{ parts.locate_result("is_live ? result : 0") }}
  const index_t head =
    {%- if vectors.is_ragged %} -{{ parts.inputs[0].name }}_start & {{ width - 1 }}{% else %} 0{% endif %};
  const index_t steps = {% if is_columns %}row_length{% else %}(row_length - head) / {{ width }}{% endif %};
  const index_t begin = split * chunk;
  const index_t end = is_live ? min(steps, begin + chunk) : 0;
  const int stride = {{ batch }} << lane_bits;
  index_t base = begin + lane;

  {% for access in parts.inputs + parts.sweep_inputs if not access.is_cached %}
  PACKED({{ lanes_of(access) }}, {{ access.name }}_data) {{ access.name }}_bits[{{ batch }}];
  {% endfor %}
  {{ parts.declare_values(owned) }}
  UNROLL for (int k = 0; k < {{ owned }}; k++) {
    {{ parts.load_parameters("k") }}
  }

{% if reducer %}
  state_t states[{{ owned }}];
  // Field by field, since Mesa 25.0 can copy `empty_state()` before it is written.
  UNROLL for (int k = 0; k < {{ owned }}; k++) {
    {{ state.clear("states[k]") }}
  }
  for (;; base += stride) {
    {% if reducer.settle %}
    // Once, after the first batch. At this point no batch takes up registers.
    if (base == begin + lane + stride) {
      UNROLL for (int k = 0; k < {{ owned }}; k++) states[k] = settled(states[k]);
    }
    {% endif %}
    {{ load_batch(parts.inputs) }}
    {% call for_each_step() %}
    {{ parts.locate_element("first", parts.inputs | selectattr("is_cached")) }}
    {% call for_each_element(parts.inputs) %}
    const index_t position = first{{ "" if is_columns else " + k" }};
    {{ take() }}
    {% endcall %}
    {% endcall %}
    if (base + stride >= end) break;
  }
  {
    {% call for_each_edge(parts.inputs) %}{{ take() }}{% endcall %}
  }
  UNROLL for (int k = 0; k < {{ owned }}; k++) states[k] = closed(states[k]);

  {{ state.declare_exchange(owned) }}
  {{ state.merge_lanes(owned) }}
{% else %}
  base += max(end - base - 1, (index_t)0) & -stride;
  {{ load_batch(parts.inputs) }}
{% endif %}

  UNROLL for (int k = 0; k < {{ owned }}; k++) {
    {{ "const state_t a = states[k];" if reducer }}
    {{ parts.finish("k", "is_live && lane == 0" if reducer else "is_live && lane == 0 && split == 0") }}
  }

{% if sweep_code %}
  {% for access in parts.outputs if vectors.has_tiny_rows %}
  __local {{ access.name }}_data_stored {{ access.name }}_staged[{{ group_size * batch }}];
  {% endfor %}
  for (;;) {
    {{ load_batch(parts.sweep_inputs) }}
    {% call for_each_step() %}
    {{ parts.locate_element("first", parts.streams) }}
    {% for access in parts.outputs %}
    VECTOR({{ access.name }}_data_t, {{ width }}) {{ access.name }}_vector;
    {% endfor %}
    {% call for_each_element(parts.inputs + parts.sweep_inputs) %}
    {{ map() }}
    {% for access in parts.outputs %}
    LANE({{ access.name }}_data_t, {{ access.name }}_vector, k) = {{ access.name }};
    {% endfor %}
    {% endcall %}
    {% for access in parts.outputs %}
    {% if vectors.has_tiny_rows %}
    {{ access.name }}_staged[slot * row_length + step] = ENCODE(1, {{ access.name }}_data)({{ access.name }}_vector);
    {% else %}
    STOREN({{ width }}, {{ access.name }}_data, {{ access.name }}_at, {{ access.name }}_vector);
    {% endif %}
    {% endfor %}
    {% endcall %}
    base -= stride;
    if (base < begin) break;
    {{ load_batch(parts.inputs) }}
  }
  {% if vectors.has_tiny_rows %}
  // Each work-item storing its own row would write every line of the cache piecemeal.
  BARRIER();
  const index_t first_row = result - slot;
  const int staged = MIN(result_count - first_row, 1 << slot_bits) * row_length;
  UNROLL for (int u = 0; u < {{ batch }}; u++) {
    const int at = u * {{ group_size }} + item;
    {% for access in parts.outputs %}
    if (at < staged) {{ access.name }}_data[first_row * row_length + at] = {{ access.name }}_staged[at];
    {% endfor %}
  }
  {% endif %}
  {% call for_each_edge(parts.inputs + parts.sweep_inputs) %}
  {{ map() }}
  {% for access in parts.outputs %}
  STORE({{ access.name }}_data, {{ access.name }}_at, {{ access.name }});
  {% endfor %}
  {% endcall %}
{% endif %}
{% endcall %}
