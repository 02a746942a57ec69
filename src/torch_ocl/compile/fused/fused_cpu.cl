{# A work-item takes some rows, or a chunk of them. Each pass goes in runs along the innermost looped dimension.
   A run has states of its own, which keeps the rounding error of a long row small. #}
{% import "compile/fused/shared.cl" as shared with context %}
{% set owned = width if is_columns else 1 %}
{% set stride = width // owned %}
{{ shared.definitions() }}

{% for fold in folds %}
{% filter suffixed("_" ~ loop.index0) %}
{% with reducer=fold.reducer, compute=fold.compute %}
{% import "kernels/reduction/state.cl" as state with context %}
{{ shared.state_functions(state, fold) }}
{% if width > 1 and compute | c_type == "float" %}
{{ shared.state_functions(state, fold, width) }}

INLINE state_t across_lanes(state{{ width }}_t a) {
  state{{ width }}_t b;
  state_t first;
  {% for swizzle in ("s45670123", "s23016745", "s10325476") %}
  {% for field in reducer.fields %}
  b.{{ field.name }} = a.{{ field.name }}.{{ swizzle }};
  {% endfor %}
  a = merged{{ width }}(a, b);
  {% endfor %}
  {% for field in reducer.fields %}
  first.{{ field.name }} = a.{{ field.name }}.s0;
  {% endfor %}
  return first;
}
{% endif %}
{% endwith %}
{% endfilter %}
{% endfor %}

{% macro declare_states(pass, suffix="") %}
  {% for name, fold, is_wide in pass.states %}
  state_t_{{ fold }} {{ name }}{{ suffix }}[{{ owned }}];
  UNROLL for (int k = 0; k < {{ owned }}; k++) start_{{ fold }}(&{{ name }}{{ suffix }}[k]);
  {% if is_wide %}
  state{{ width }}_t_{{ fold }} {{ name }}{{ suffix }}_wide = empty_state{{ width }}_{{ fold }}();
  {% endif %}
  {% endfor %}
{% endmacro %}

{% call kernel() %}
  index_t split = first_group + get_group_id(0);
  const index_t first_row = DIVMOD(split, tiles) * tile_size, end_row = MIN(rows, first_row + tile_size);
  const index_t begin = split * chunk, end = MIN(length, begin + chunk);
  for (index_t row = first_row; row < end_row; row += {{ owned }}) {
    {{ shared.locate("row", "fixed", fixed_axes) }}
  {% for pass in passes %}

    {{ declare_states(pass) }}
    {{ pass.before | indent(4) }}
    for (index_t next = begin; next < end;) {
      {{ shared.locate("next", "looped", looped_axes or 1, "_0") }}
      {% set at = "looped%d_0" % ((looped_axes or 1) - 1) %}
      index_t run = end - next;
      {% if looped_axes > 1 %}
      run = MIN(run, looped_sizes[{{ looped_axes - 2 }}].value - {{ at }});
      {% endif %}
      {% if pass.states %}
      run = MIN(run, {{ 32 * stride }});
      {% endif %}
      next += run;
      {{ declare_states(pass, "_run") }}
      {{ pass.run | indent(6) }}
      const index_t stop = {{ at }} + run;
      for (; {{ at }} + {{ stride }} <= stop; {{ at }} += {{ stride }}) {
        {{ pass.body | indent(8) }}
      }
      {% if pass.tail %}
      for (; {{ at }} < stop; {{ at }}++) {
        {{ pass.tail | indent(8) }}
      }
      {% endif %}
      {% for name, fold, is_wide in pass.states %}
      {% if is_wide %}
      {{ name }}_wide =
        merged{{ width }}_{{ fold }}({{ name }}_wide, closed{{ width }}_{{ fold }}({{ name }}_run_wide));
      {% endif %}
      {% if pass.tail or not is_wide %}
      UNROLL for (int k = 0; k < {{ owned }}; k++) {
        {{ name }}[k] = merged_{{ fold }}({{ name }}[k], closed_{{ fold }}({{ name }}_run[k]));
      }
      {% endif %}
      {% endfor %}
    }
    {% for name, fold, is_wide in pass.states if is_wide and not is_columns %}
    {{ name }}[0] = merged_{{ fold }}({{ name }}[0], across_lanes_{{ fold }}({{ name }}_wide));
    {% endfor %}
  {% endfor %}
    {{ finish | indent(4) }}
  }
{% endcall %}
