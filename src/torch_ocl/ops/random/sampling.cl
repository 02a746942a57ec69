{# A work-item takes `width` elements. Each four share a Philox subsequence, and a stream has one to itself. #}
{% include "kernels/philox.cl" %}
{% set is_double = compute | c_type == "double" %}
typedef {{ compute | c_type }} T;
#define REAL(literal) literal{{ "" if is_double else "##f" }}
#define AS_STORED(name, value) DECODE(1, name##_data)(ENCODE(1, name##_data)(value))
{% set drawn_t = {"word": "ulong", "trial": "int"}.get(draw, compute | c_type) %}
{% if compute.is_floating_point and (draw in ("word", "stream") or is_fine) %}
{% include "ops/random/variates.cl" %}
{% endif %}
{% if draw == "stream" %}
{% include "ops/random/rejection.cl" %}
{% elif draw == "trial" %}
{% include "ops/random/trials.cl" %}
#define draw_four four_trials
{% else %}

INLINE {{ drawn_t }}4 draw_four(const philox_t philox, const ulong subsequence) {
  const uint4 words = philox_words(philox, subsequence, 0);
  {% if draw == "word" or is_double or is_fine %}
  const ulong4 wide = convert_ulong4(words) << 32 | convert_ulong4(philox_words(philox, subsequence, 1));
  {% endif %}
  {% if draw == "word" %}
  return wide;
  {% elif is_fine and draw == "uniform" %}
  return (float4)(fraction(wide.x), fraction(wide.y), fraction(wide.z), fraction(wide.w));
  {% elif is_fine %}
  return (float4)(normal_pair(wide.x, wide.y), normal_pair(wide.z, wide.w));
  {% else %}
  const {{ drawn_t }}4 uniform =
      {{ "convert_double4(wide >> 11) * 0x1p-53" if is_double else "convert_float4(words >> 8) * 0x1p-24f" }};
  {% if draw == "uniform" %}
  return uniform;
  {% else %}
  // Box and Muller's pairs, with each cosine as a shifted sine.
  const {{ drawn_t }}4 turn = 2 * uniform.yyww + ({{ drawn_t }}4)(0, REAL(0.5), 0, REAL(0.5));
  return sqrt(-2 * log(1 - uniform.xxzz)) * sin((turn - 1) * REAL(3.14159265358979323846));
  {% endif %}
  {% endif %}
}
{% endif %}

{# Sets the outputs of one element, whose inputs are in vectors or still in memory. #}
{% macro element(has_vectors) %}
    {% if draw == "stream" %}
    stream_t stream = {.philox = philox, .subsequence = first, .draws = 0};
    {% else %}
    const index_t element = first + lane;
    const {{ drawn_t }} {{ draw }} = drawn[lane];
    {% endif %}
    {% for name in inputs %}
    const T {{ name }} = {% if has_vectors %}LANE({{ name }}_data_t, {{ name }}_vector, lane)
      {%- else %}LOAD({{ name }}_data, first + lane){% endif %};
    {% endfor %}
    {% for name in outputs %}
    {{ name }}_data_t {{ name }};
    {% endfor %}
    {{ code }}
{% endmacro %}

{% call kernel_for_each("item") %}
  const index_t first = item * {{ width }};
  {% if is_staged %}
  __local VECTOR({{ outputs[0] }}_data_t, 2) staged[{{ 2 * local_size[0] }}];
  {% endif %}
  {% if draw != "stream" %}
  {{ drawn_t }} drawn[{{ width }}];
  {% for block in range(width // 4) %}
  const {{ drawn_t }}4 block_{{ block }} =
      draw_four(philox, item * {{ width // 4 }} + {{ block }}{{ ", threshold" if draw == "trial" }});
  {% for lane in range(4) %}
  drawn[{{ 4 * block + lane }}] = block_{{ block }}.s{{ lane }};
  {% endfor %}
  {% endfor %}
  if (first + {{ width }} <= elements) {
    {% for name in inputs %}
    const VECTOR({{ name }}_data_t, {{ width }}) {{ name }}_vector = LOADN({{ width }}, {{ name }}_data, first);
    {% endfor %}
    {% for name in outputs %}
    VECTOR({{ name }}_data_t, {{ width }}) {{ name }}_vector;
    {% endfor %}
    UNROLL for (int lane = 0; lane < {{ width }}; lane++) {
      {{ element(has_vectors=true) }}
      {% for name in outputs %}
      LANE({{ name }}_data_t, {{ name }}_vector, lane) = {{ name }};
      {% endfor %}
    }
    {% if is_staged %}
    // A work-item's 32 bytes would be two stores, each of half of every sector.
    {% set name, group = outputs[0], local_size[0] %}
    const int own = get_local_id(0);
    const index_t group_first = first - own * 4;
    if (group_first + {{ 4 * group }} <= elements) {
      staged[2 * own] = {{ name }}_vector.lo, staged[2 * own + 1] = {{ name }}_vector.hi;
      BARRIER();
      STOREN(2, {{ name }}_data, group_first + 2 * own, staged[own]);
      STOREN(2, {{ name }}_data, group_first + 2 * (own + {{ group }}), staged[own + {{ group }}]);
      return;
    }
    {% endif %}
    {% for name in outputs %}
    STOREN({{ width }}, {{ name }}_data, first, {{ name }}_vector);
    {% endfor %}
    return;
  }
  {% endif %}
  UNROLL for (int lane = 0; lane < {{ width }}; lane++) {
    if (first + lane >= elements) return;
    {{ element(has_vectors=false) }}
    {% for name in outputs %}
    STORE({{ name }}_data, first + lane, {{ name }});
    {% endfor %}
  }
{% endcall %}
