{# What the CPU's and the GPU's fused kernels share. #}
{% macro definitions() %}
{% include "compile/fused/formulas.cl" %}
{% if has_trials %}
{% include "kernels/philox.cl" %}
{% include "ops/random/trials.cl" %}

INLINE int4 draw_trials(const ulong seed, const ulong offset, const ulong block, const ulong threshold) {
  philox_t philox;
  philox.seed = seed, philox.offset = offset;
  return four_trials(philox, block, threshold);
}

INLINE int trial_of(const int4 trials, const index_t element) {
  return element & 2 ? (element & 1 ? trials.w : trials.z) : (element & 1 ? trials.y : trials.x);
}
{% endif %}
{% endmacro %}

{# A reducer's state, and functions that change it in place. #}
{% macro state_functions(state, fold, width="") %}
{{ state.declare_state(width) }}

// Field by field, since Mesa 25.0 can copy a returned state before it is written.
INLINE void start{{ width }}(state{{ width }}_t* target) {
  {{ state.clear("(*target)") }}
}

INLINE void take{{ width }}(state{{ width }}_t* target
    {%- for name in fold.inputs %}, const {{ fold.compute | c_type }}{{ width }} {{ name }}{% endfor %}) {
  {{ state.compute_on(width or 1) }}
  state{{ width }}_t a = *target;
  {{ fold.reducer.take }}
  *target = a;
}
{% endmacro %}

{# Declares a flat index's coordinates along the `fixed` or the `looped` axes. #}
{% macro locate(flat, name, axes, suffix="") %}
  {% if axes %}
  index_t {{ name }}0{{ suffix }} = {{ flat }};
  {% endif %}
  {% for axis in range(1, axes) | reverse %}
  index_t {{ name }}{{ axis }}{{ suffix }} = DIVMOD({{ name }}0{{ suffix }}, {{ name }}_sizes[{{ axis - 1 }}]);
  {% endfor %}
{% endmacro %}
