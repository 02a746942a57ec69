{# Max pooling where there are `indices`, and otherwise average pooling. A vector holds neighbouring channels. #}
{% import "ops/pooling/windows.cl" as windows with context %}
{% call kernel_for_each("item") %}
{% call windows.for_each_vector("output_sizes", "input_sizes") %}
  {% for d in range(rank) %}
  {{ windows.bounds(d, "point%d" % d) }}
  {% endfor %}
  VECTOR(target_t, {{ width }}) result = 0;
  index_t best[{{ width }}];
  UNROLL for (int k = 0; k < {{ width }}; k++) best[k] = -1;

  {% for d in range(rank) %}
  {{ "UNROLL" if unrolled }} for (index_t tap{{ d }} = 0; tap{{ d }} < {{ windows.size(d) if window else "end%d - start%d" % (d, d) }}; tap{{ d }}++) {
    // A tap in the padding reads the edge instead of branching, and is then left out.
    const index_t wanted{{ d }} = start{{ d }} + tap{{ d }} * {{ windows.spacing(d) }};
    const index_t at{{ d }} = min(max(wanted{{ d }}, (index_t)0), input_sizes[{{ d }}].value - 1);
    const bool is_inside{{ d }} = (at{{ d }} == wanted{{ d }}){{ " & is_inside%d" % (d - 1) if d }};
  {% endfor %}
    const index_t at = {{ windows.flat("at", "input_sizes") }};
    const VECTOR(source_t, {{ width }}) values = LOADN({{ width }}, source, source_start + at * pitch);
    UNROLL for (int k = 0; k < {{ width }}; k++) {
      const source_t value = LANE(source_t, values, k);
      const target_t so_far = LANE(target_t, result, k);
      {% if indices %}
      const bool wins = is_inside{{ rank - 1 }} & ((value > so_far) | (value != value) | (best[k] < 0));
      LANE(target_t, result, k) = wins ? value : so_far;
      best[k] = wins ? at : best[k];
      {% else %}
      LANE(target_t, result, k) = so_far + (is_inside{{ rank - 1 }} ? value : 0);
      {% endif %}
    }
  {{ "}" * rank }}

  {% if not indices %}
  result /= {{ windows.window_divisor() }};
  {% else %}
  {% if target.dtype.value in ("float", "double") and not unrolled %}
  if (best[0] < 0) result = -INFINITY;  // dilation stepped over the whole input
  {% endif %}
  {% if width == 1 %}
  indices[offset] = best[0];
  {% else %}
  UNROLL for (int k = 0; k < {{ width }}; k += 2) STOREN(2, indices, offset + k, (long2)(best[k], best[k + 1]));
  {% endif %}
  {% endif %}
  STOREN({{ width }}, target, offset, result);
{% endcall %}
{% endcall %}
