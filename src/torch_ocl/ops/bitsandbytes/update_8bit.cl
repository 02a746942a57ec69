{# Decodes the states, runs RULE on each element, and encodes the states by their blocks' new largest magnitudes.
   LANES work-items share a block of 256. #}
{% set space = "__local" if LANES > 1 else "__global" %}
{% with code_space = space %}{% include "ops/bitsandbytes/codes.cl" %}{% endwith %}
{% set items = local_size[0] %}

{# Written out on a GPU: Mesa would leave the loop rolled, and its arrays in memory. #}
{% macro each_element() %}
  {% for j in range(256 // LANES if LANES > 1 else 1) %}
  {% if LANES > 1 %}{ const int j = {{ j }};{% else %}for (int j = 0; j < 256; j++) {{ "{" }}{% endif +%}
    const index_t i = first + j * {{ LANES }};
    if (i < size) {
{{ caller() }}
    }
  }
  {% endfor %}
{% endmacro %}

{% call kernel() %}
  const int item = get_local_id(0), lane = item % {{ LANES }};
  const index_t block = get_global_id(0) / {{ LANES }}, first = block * 256 + lane;
  {% for name in STATES %}
  {% if LANES > 1 %}
  __local float {{ name }}_table[256], {{ name }}_peaks[{{ items }}];
  for (int i = item; i < 256; i += {{ items }}) {{ name }}_table[i] = {{ name }}_code[i];
  {% else %}
  __global const float* const {{ name }}_table = {{ name }}_code;
  {% endif %}
  const float {{ name }}_scale = first < size ? {{ name }}_absmax[block] : 0;
  float {{ name }}_values[{{ 256 // LANES }}], {{ name }}_peak = 0;
  {% endfor %}
  {{ SETUP }}
  {% if LANES > 1 %}
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // the old scales are read before any is replaced
  {% endif %}

  {% call each_element() %}
    float param = LOAD(param_data, i), g = LOAD(grad, i) * gnorm_scale;
    {% for name in STATES %}
    float {{ name }} = {{ name }}_table[{{ name }}_data[i]] * {{ name }}_scale;
    {% endfor %}
    {{ RULE }}
    STORE(param_data, i, param);
    {% for name in STATES %}
    {{ name }}_values[j] = {{ name }};
    {{ name }}_peak = larger_magnitude({{ name }}_peak, {{ name }});
    {% endfor %}
  {% endcall %}

  {% if LANES > 1 %}
  {% for name in STATES %}
  {{ name }}_peaks[item] = {{ name }}_peak;
  {% endfor %}
  for (int span = {{ LANES // 2 }}; span > 0; span /= 2) {
    BARRIER();
    {% for name in STATES %}
    if (lane < span) {{ name }}_peaks[item] = larger_magnitude({{ name }}_peaks[item], {{ name }}_peaks[item + span]);
    {% endfor %}
  }
  BARRIER();
  {% for name in STATES %}
  {{ name }}_peak = {{ name }}_peaks[item - lane];
  {% endfor %}
  {% endif %}

  {% for name in STATES %}
  if (lane == 0 && first < size) {{ name }}_absmax[block] = {{ name }}_peak;
  {% call each_element() %}
    {{ name }}_data[i] = nearest_code({{ name }}_table, normalised({{ name }}_values[j], {{ name }}_peak, true));
  {% endcall %}
  {% endfor %}
{% endcall %}
