{% extends "targets/portable/header.cl" %}

{# PoCL runs such loops only to test a GPU's kernels, and would take minutes to build them unrolled. It copies all the
   code that follows a barrier which may be skipped, and adds barriers to loops that it knows to be the same for all
   items. So its loop plainly runs once, and starts from a zero that it cannot see. #}
{% block loops %}
#define EACH(i, n) \
  _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)") \
  for (int i = get_global_id(0) >> 40, goes_on = 1; goes_on; goes_on = ++i < (n))
{% endblock %}

{# Between barriers, PoCL 3.0 returns garbage from a lone half in private memory. #}
{% block encode %}
  {% if name == "float16" and n == 1 and device.is_gpu %}
  ushort2 pair;
  vstore_half2_rte((float2)(value), 0, (half*)&pair);
  return pair.x;
  {% else %}
  {{ super() }}
  {% endif %}
{% endblock %}

{# Mesa's unused field, so that tests notice a struct that is initialised by position. #}
{% block registers %}
{{ super() }}
{% if device.is_gpu %}
#undef STRUCT_START
#define STRUCT_START int unused;
{% endif %}
{% endblock %}
