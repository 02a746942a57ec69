{# The pointwise ops' functions. math.cl serves one type T, so each type gets a copy under its own names. #}
{% if functions | selectattr(2, "gt", 1) | first is defined or folds | default(()) and not device.is_gpu %}
{% include "kernels/reduction/exp.cl" %}
{% endif %}
{% for lanes, of_width in functions | groupby(2) %}
{% for compute in of_width | map(attribute="1.compute") | unique %}
{% filter suffixed("_" ~ (compute | c_name) ~ "_" ~ lanes) %}
typedef {{ compute | c_type }}{{ lanes if lanes > 1 }} T;
#define REAL(literal) literal{{ "##f" if compute | c_type != "double" }}
{% if lanes > 1 %}
#define exp inline_exp{{ lanes }}
{% endif %}
{% include "ops/pointwise/math.cl" %}
{% for name, function, _ in of_width if function.compute == compute %}

INLINE T {{ name }}(const T {{ function.parameters | join(", const T ") }}) {
  T out;
  {{ function.code }}
  return out;
}
{% endfor %}
{% endfilter %}
{% endfor %}
{% endfor %}
