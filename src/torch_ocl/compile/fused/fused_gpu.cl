{# A work-group is `slots` rows by `lanes` work-items that share one, as in reduce_gpu.cl. Each pass goes along the
   row in batches of steps. Past the row's end a step repeats the last one, and stores nothing. #}
{% import "compile/fused/shared.cl" as shared with context %}
{% set group_size = local_size[0] %}
{% set owned = width if is_columns else 1 %}
{% set shuffles = 0 < device.shuffle_width <= group_size and not is_columns %}
{{ shared.definitions() }}

{% for fold in folds %}
{% filter suffixed("_" ~ loop.index0) %}
{% with reducer=fold.reducer, compute=fold.compute %}
{% import "kernels/reduction/state.cl" as state with context %}
{{ shared.state_functions(state, fold) }}
{{ state.declare_shuffles() }}

INLINE void join_lanes(state_t* states, __local ulong* memory, const int lane_bits, const int lane, const int slot) {
  const int item = get_local_id(0), lanes = 1 << lane_bits, slot_bits = {{ group_size.bit_length() - 1 }} - lane_bits;
  {% set row = "" if shuffles else "[%d]" % group_size %}
  __local state_t (*exchange){{ row }} = (__local state_t (*){{ row }})memory;
  UNROLL for (int k = 0; k < {{ owned }}; k++) states[k] = closed(states[k]);
  {{ state.merge_lanes(owned) }}
}
{% endwith %}
{% endfilter %}
{% endfor %}

{% macro locate_batch() %}
  {% for step in range(batch) %}
  const bool is_live_{{ step }} = base + ({{ step }} << lane_bits) < end;
  const index_t place_{{ step }} = head + min(base + ({{ step }} << lane_bits), steps - 1) * {{ width // owned }};
  {{ shared.locate("place_%d" % step, "looped", looped_axes, "_%d" % step) }}
  {% endfor %}
{% endmacro %}

{% call kernel() %}
  {% if folds %}
  {% set exchanged = group_size // device.shuffle_width if shuffles else owned * group_size %}
  __local ulong exchange[{{ (state_bytes * exchanged + 7) // 8 }}];
  {% endif %}
  const int item = get_local_id(0);
  const int slot_bits = {{ group_size.bit_length() - 1 }} - lane_bits;
  const int lane = {{ "item >> slot_bits" if is_columns else "item & ((1 << lane_bits) - 1)" }};
  const int slot = {{ "item & ((1 << slot_bits) - 1)" if is_columns else "item >> lane_bits" }};
  index_t split = first_group + get_group_id(0);
  const index_t row = ((DIVMOD(split, tiles) << slot_bits) + slot) * {{ owned }};
  {{ shared.locate("row < rows ? row : 0", "fixed", fixed_axes) }}
  {% if is_peeled %}
  index_t start = peeling[0];
  {% for axis in range(fixed_axes) %}
  start += (fixed{{ axis }} & {{ width - 1 }}) * peeling[{{ axis + 1 }}];
  {% endfor %}
  {% endif %}
  const index_t head = {{ "-start & %d" % (width - 1) if is_peeled else 0 }};
  const index_t steps = (length - head) / {{ width // owned }};
  const index_t begin = split * chunk + lane;
  const index_t end = row < rows ? min(steps, (split + 1) * chunk) : 0;
  {% if is_resident %}
  const index_t base = begin;
  {{ locate_batch() }}
  {% endif %}
{% for pass in passes %}

  {% for state in pass.states %}
  state_t_{{ state.fold }} {{ state.name }}[{{ owned }}];
  UNROLL for (int k = 0; k < {{ owned }}; k++) start_{{ state.fold }}(&{{ state.name }}[k]);
  {% endfor %}
  {{ pass.before | indent(2) }}
  {% if is_resident %}
  {{ pass.body | indent(2) }}
  {% else %}
  for (index_t base = begin; base < end; base += {{ batch }} << lane_bits) {
    {% for state in pass.states if folds[state.fold].reducer.settle %}
    if (base == begin + ({{ batch }} << lane_bits)) {
      UNROLL for (int k = 0; k < {{ owned }}; k++) {{ state.name }}[k] = settled_{{ state.fold }}({{ state.name }}[k]);
    }
    {% endfor %}
    {{ locate_batch() }}
    {{ pass.body | indent(4) }}
  }
  {% endif %}
  {% if is_peeled %}
  for (int single = lane; split == 0 && row < rows && single < length - steps * {{ width }}; single += 1 << lane_bits) {
    const index_t looped0_{{ batch }} = single < head ? single : single + steps * {{ width }};
    {{ pass.tail | indent(4) }}
  }
  {% endif %}
  {% set is_first_pass = loop.first %}
  {% for state in pass.states %}
  {% if not (is_first_pass and loop.first) %}
  {{ "if ((1 << lane_bits) > %d) " % device.shuffle_width if shuffles }}BARRIER();  // the exchange is free again
  {% endif %}
  join_lanes_{{ state.fold }}({{ state.name }}, exchange, lane_bits, lane, slot);
  {% endfor %}
{% endfor %}
  {% if finish %}
  if (row < rows && lane == 0) {
    {{ finish | indent(4) }}
  }
  {% endif %}
{% endcall %}
