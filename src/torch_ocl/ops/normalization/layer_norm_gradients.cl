{# All of a layer norm's gradients in one pass. A work-group takes `slots` rows at a time, each shared by `lanes`
   work-items. A lane keeps the same columns in every row, so it also sums the weight's and the bias's gradients. #}
{% import "kernels/reduction/state.cl" as state with context %}
{% set group_size = local_size[0] %}
{{ state.compute_on(1) }}
{{ state.declare_state() }}
{{ state.declare_shuffles() }}

{% macro for_each_vector(condition) %}
  UNROLL for (int u = 0; u < {{ vectors }}; u++) {
    const index_t column = (lane + (u << lane_bits)) * 4;
    if (column < columns && {{ condition }}) {
      {{ caller() }}
    }
  }
{% endmacro %}

{% macro unpack() %}
  const float4 normal = (UNPACK(4, x)(x_bits[u]) - row_mean) * row_rstd;
  const float4 incoming = UNPACK(4, grad)(grad_bits[u]);
  const float4 weighted = incoming * LOADN(4, weight, column);
{% endmacro %}

{% call kernel() %}
  {{ state.declare_exchange(1) }}
  __local float4 weight_shares[{{ group_size }}], bias_shares[{{ group_size }}];
  const int item = get_local_id(0);
  const int lanes = 1 << lane_bits;
  const int lane = item & (lanes - 1);
  const int slot = item >> lane_bits;
  const int slots = {{ group_size }} >> lane_bits;
  float4 weight_sums[{{ vectors }}], bias_sums[{{ vectors }}];
  UNROLL for (int u = 0; u < {{ vectors }}; u++) weight_sums[u] = bias_sums[u] = 0;

  for (index_t round = 0; round < rounds; round++) {
    const index_t row = (round * (index_t)get_num_groups(0) + (index_t)get_group_id(0)) * slots + slot;
    const float row_mean = {{ "row < rows ? LOAD(mean, row) : 0" if mean else 0 }};
    const float row_rstd = row < rows ? LOAD(rstd, row) : 0;
    PACKED(4, x) x_bits[{{ vectors }}], grad_bits[{{ vectors }}];
    UNROLL for (int u = 0; u < {{ vectors }}; u++) x_bits[u] = grad_bits[u] = 0;
    {% call for_each_vector("row < rows") %}
    x_bits[u] = LOAD_PACKED(4, x, row * columns + column);
    grad_bits[u] = LOAD_PACKED(4, grad, row * columns + column);
    {% endcall %}

    float4 sum = 0, dot = 0;
    {% call for_each_vector("row < rows") %}
    {{ unpack() }}
    sum += weighted;
    dot += weighted * normal;
    weight_sums[u] += incoming * normal;
    bias_sums[u] += incoming;
    {% endcall %}
    state_t states[1];
    states[0].sum = (sum.x + sum.y) + (sum.z + sum.w);
    states[0].dot = (dot.x + dot.y) + (dot.z + dot.w);
    {{ state.merge_lanes(1) }}
    BARRIER();

    const float grad_mean = {{ "states[0].sum / columns" if mean else 0 }};
    const float slope = states[0].dot / columns;
    {% call for_each_vector("row < rows") %}
    {{ unpack() }}
    STOREN(4, grad_x, row * columns + column, (weighted - grad_mean - normal * slope) * row_rstd);
    {% endcall %}
  }

  {% for u in range(vectors) %}
  {
    weight_shares[item] = weight_sums[{{ u }}];
    bias_shares[item] = bias_sums[{{ u }}];
    BARRIER();
    const index_t column = (lane + ({{ u }} << lane_bits)) * 4;
    if (slot == 0 && column < columns) {
      float4 weight_sum = 0, bias_sum = 0;
      for (int other = lane; other < {{ group_size }}; other += lanes) {
        weight_sum += weight_shares[other];
        bias_sum += bias_shares[other];
      }
      STOREN(4, partials, 2 * get_group_id(0) * columns + column, weight_sum);
      STOREN(4, partials, (2 * get_group_id(0) + 1) * columns + column, bias_sum);
    }
    BARRIER();
  }
  {% endfor %}
{% endcall %}
