{% extends "targets/portable/header.cl" %}

{# PoCL runs such loops only to test a GPU's kernels, and would take minutes to build them unrolled. It copies all the
   code that follows a barrier which may be skipped, and adds barriers to loops that it knows to be the same for all
   items. So its loop plainly runs once, and starts from a zero that it cannot see. #}
{% block loops %}
#define EACH(i, n) \
  _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)") \
  for (int i = get_global_id(0) >> 40, goes_on = 1; goes_on; goes_on = ++i < (n))
{% endblock %}

{% block mathematics %}
{{ super() }}
{% if not device.is_gpu %}{% include "targets/pocl/functions.cl" %}{% endif %}
{# AVX-512 loads constants under a mask. An empty mask never maps their page, and each such load is then 80 times
   slower. So one plain read maps it. In a larger work-group, that read would keep PoCL from vectorising the items. #}
{% if not device.is_gpu and local_size | max == 1 %}
#ifdef __AVX512F__
#define ON_ENTRY (void)*(volatile __constant char*)""
#endif
{% endif %}
{% endblock %}

{# Between barriers, PoCL 3.0 returns garbage from a lone half in private memory. It calls vstore_half, too. #}
{% block encode %}
  {% if name == "float16" and n == 1 and device.is_gpu %}
  ushort2 pair;
  vstore_half2_rte((float2)(value), 0, (half*)&pair);
  return pair.x;
  {% elif name == "float16" and n <= 8 and not device.is_gpu %}
#ifdef __F16C__
  float8 padded = 0;
  padded.s{{ "01234567"[:n] }} = value;
  const ushort8 bits = as_ushort8(__builtin_ia32_vcvtps2ph256(padded, 0));
  return bits.s{{ "01234567"[:n] }};
#else
  {{ super() }}
#endif
  {% else %}
  {{ super() }}
  {% endif %}
{% endblock %}

{# 3.0 calls vload_half, and a call spills every vector register. #}
{% block decode_float16 %}
  {% if device.is_gpu %}
  {{ super() }}
  {% else %}
#ifdef __F16C__
  {% if n == 16 %}
  return (float16)(decode_float16_8(bits.lo), decode_float16_8(bits.hi));
  {% elif n == 8 %}
  return __builtin_ia32_vcvtph2ps256(as_short8(bits));
  {% else %}
  short8 padded = 0;
  padded.s{{ "0123"[:n] }} = as_short{{ w }}(bits);
  const float4 values = __builtin_ia32_vcvtph2ps(padded);
  return values.s{{ "0123"[:n] }};
  {% endif %}
#else
  {{ super() }}
#endif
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
