{# Forward, each element copies the one that it mirrors or repeats. Backward, each sums those that copied it. #}
{% from "ops/spatial/planes.cl" import split, source_offset, split_bundle, load_bundle, store_bundle %}
{% set rank = before.length %}
{% include "kernels/summation.cl" %}

{% macro find_taps() %}
  {% for axis in range(rank) %}
  index_t tap{{ axis }} = position{{ axis }} - before[{{ axis }}];
  {
    const index_t last = source_sizes[{{ axis }}] - 1;
    if (reflects) tap{{ axis }} = last - (index_t)abs(last - (index_t)abs(tap{{ axis }}));
    tap{{ axis }} = clamp(tap{{ axis }}, (index_t)0, last);
  }
  {% endfor %}
{% endmacro %}

{% macro find_element() %}
  typedef VECTOR(out_t, {{ held }}) values_t;
{% if not is_backward %}
  {{ find_taps() }}
  const values_t values = {{ load_bundle("out_t", rank, held) }};
{% else %}
  values_t values = 0, lost = 0;
  {% for axis in range(rank) %}
  // The copies lie in up to three ranges: before the original, at it, and after it.
  for (int side = -1; side <= 1; side++) {
    const index_t position = position{{ axis }};
    const index_t last = out_sizes[{{ axis }}].value - 1;
    const bool is_on_edge = position == (side < 0 ? 0 : last);
    if (side && is_on_edge == (bool)reflects) continue;
    index_t start = before[{{ axis }}] + (side == 0 ? position : side < 0 ? -position : 2 * last - position);
    index_t end = start + 1;
    if (side && !reflects) {
      end = side < 0 ? start : source_sizes[{{ axis }}];
      start = side < 0 ? 0 : start + 1;
    }
    end = min(end, source_sizes[{{ axis }}]);
    for (index_t tap{{ axis }} = max(start, (index_t)0); tap{{ axis }} < end; tap{{ axis }}++) {
  {% endfor %}
      const values_t term = {{ load_bundle("out_t", rank, held) }};
      ADD(values_t, values, lost, term);
  {{ "}}" * rank }}
{% endif %}
  {{ store_bundle("values", held) }}
{% endmacro %}

{# A CPU's work-item takes a row. Its inside, from `inside_starts` to `inside_ends`, is a plain copy. #}
{% macro find_row() %}
  {% set last = rank - 1 %}
  const index_t first = item * out_sizes[{{ last }}].value * inner.value;
  {{ split("first", rank) }}
  bool has_inside = inside_starts[{{ last }}] < inside_ends[{{ last }}];
  {% for axis in range(last) if is_backward %}
  has_inside &= inside_starts[{{ axis }}] <= position{{ axis }} && position{{ axis }} < inside_ends[{{ axis }}];
  {% endfor %}
  for (index_t position{{ last }} = 0; position{{ last }} < out_sizes[{{ last }}].value;) {
    const index_t to = first + position{{ last }} * inner.value;
    if (has_inside && position{{ last }} == inside_starts[{{ last }}]) {
      {% for axis in range(rank) if is_backward %}
      const index_t tap{{ axis }} = position{{ axis }} + before[{{ axis }}];
      {% else %}
      {{ find_taps() }}
      {% endfor %}
      const long from = {{ source_offset(rank) }}, run = (inside_ends[{{ last }}] - position{{ last }}) * inner.value;
      long k = 0;
      for (; k + 8 <= run; k += 8) WRITE(8, out_stored, out + to + k, READ(8, source_stored, source + from + k));
      _Pragma("clang loop vectorize(disable) unroll(disable)")
      for (; k < run; k++) out[to + k] = source[from + k];
      position{{ last }} = inside_ends[{{ last }}];
      continue;
    }
    _Pragma("clang loop vectorize(disable) unroll(disable)")  // its setup would cost more than the few lanes
    for (index_t lane = 0, element = to; lane < inner.value; lane++, element++) {
      {{ find_element() }}
    }
    position{{ last }}++;
  }
{% endmacro %}

{% call kernel_for_each("item") %}
{% if device.is_gpu %}
  {{ split_bundle("item", rank, held) }}
  {{ find_element() }}
{% else %}
  {{ find_row() }}
{% endif %}
{% endcall %}
