{# A reducer's state, and how the lanes of a GPU's work-group merge theirs. #}
{% set group_size = local_size[0] %}
{% set warp = device.shuffle_width %}
{% set shuffles = 0 < warp <= group_size and not is_columns %}

{# Until the next use, statements compute on this many elements at once, with the quickest EXP for them. #}
{% macro compute_on(count) %}
  typedef VECTOR({{ compute | c_type }}, {{ count }}) T;
#undef EXP
{% if device.is_gpu or compute | c_type != "float" %}
#define EXP exp
{% else %}
#define EXP inline_exp{{ count if count > 1 }}
{% endif %}
{% endmacro %}

{% macro clear(state) %}
  {% for field in reducer.fields %}
  {{ state }}.{{ field.name }} = ({{ (field.dtype or compute) | c_type }})({{ field.identity }});
  {% endfor %}
{% endmacro %}

{# The state and its functions. With a `width`, every field is a vector and every name ends in it. #}
{% macro declare_state(width="") %}
{% set type = (compute | c_type) ~ width %}
typedef struct {
  {{ "WIDE_" if compute.itemsize == 8 }}STRUCT_START
  {% for field in reducer.fields %}
  {{ field.dtype | c_type if field.dtype else type }} {{ field.name }};
  {% endfor %}
} state{{ width }}_t;

INLINE state{{ width }}_t empty_state{{ width }}(void) {
  state{{ width }}_t a;
  {{ clear("a") }}
  return a;
}

{% for name, statements in (("settled", reducer.settle), ("closed", reducer.close)) %}
INLINE state{{ width }}_t {{ name }}{{ width }}(state{{ width }}_t a) {
  {{ compute_on(width or 1) }}
  {{ statements }}
  return a;
}
{% endfor %}

INLINE state{{ width }}_t merged{{ width }}(state{{ width }}_t a, const state{{ width }}_t b) {
  {{ compute_on(width or 1) }}
  {{ reducer.merge }}
  return a;
}
{% endmacro %}

{% macro declare_shuffles() %}
{% if shuffles %}
// The state of the warp's work-item `source`, counted modulo {{ warp }}.
INLINE state_t shuffled(state_t a, const int source) {
  {% for field in reducer.fields %}
  {% set dtype = field.dtype or compute %}
  {% if dtype.itemsize == 8 %}
  const uint2 {{ field.name }} = as_uint2(a.{{ field.name }});
  a.{{ field.name }} = as_{{ dtype | c_type }}(
      (uint2)(shuffle_word({{ field.name }}.x, source), shuffle_word({{ field.name }}.y, source)));
  {% elif dtype.is_floating_point %}
  a.{{ field.name }} = as_float(shuffle_word(as_uint(a.{{ field.name }}), source));
  {% else %}
  a.{{ field.name }} = shuffle_word(a.{{ field.name }}, source);
  {% endif %}
  {% endfor %}
  return a;
}

// Gives each run of `count` work-items of a warp the merger of their states.
INLINE state_t merged_in_warp(state_t a, const int item, const int count) {
  for (int distance = count >> 1; distance > 0; distance >>= 1) a = merged(a, shuffled(a, item ^ distance));
  return shuffled(a, item & -count);
}
{% endif %}
{% endmacro %}

{% macro declare_exchange(owned) %}
  {% if shuffles %}
  __local state_t exchange[{{ group_size // warp }}];
  {% else %}
  __local state_t exchange[{{ owned }}][{{ group_size }}];
  {% endif %}
{% endmacro %}

{# Gives every lane the merger of its slot's `states`. #}
{% macro merge_lanes(owned) %}
  {% if shuffles %}
  states[0] = merged_in_warp(states[0], item, min(lanes, {{ warp }}));
  if (lanes > {{ warp }}) {
    const int warps = lanes >> {{ warp.bit_length() - 1 }};
    if ((item & {{ warp - 1 }}) == 0) exchange[item >> {{ warp.bit_length() - 1 }}] = states[0];
    BARRIER();
    {% if group_size <= warp * warp %}
    states[0] = merged_in_warp(exchange[slot * warps + (item & (warps - 1))], item, warps);
    {% else %}
    // There may be more warps than one has lanes, so each lane first merges its share of them.
    const int sharers = min(warps, {{ warp }}), own = item & (sharers - 1);
    states[0] = exchange[slot * warps + own];
    for (int other = own + sharers; other < warps; other += sharers) {
      states[0] = merged(states[0], exchange[slot * warps + other]);
    }
    states[0] = merged_in_warp(states[0], item, sharers);
    {% endif %}
  }
  {% else %}
  const int lane_shift = {{ "slot_bits" if is_columns else 0 }};
  UNROLL for (int k = 0; k < {{ owned }}; k++) exchange[k][item] = states[k];
  BARRIER();
  for (int distance = lanes >> 1; distance > 0; distance >>= 1) {
    if (lane < distance) {
      UNROLL for (int k = 0; k < {{ owned }}; k++) {
        exchange[k][item] = merged(exchange[k][item], exchange[k][item + (distance << lane_shift)]);
      }
    }
    BARRIER();
  }
  UNROLL for (int k = 0; k < {{ owned }}; k++) states[k] = exchange[k][item - (lane << lane_shift)];
  {% endif %}
{% endmacro %}
