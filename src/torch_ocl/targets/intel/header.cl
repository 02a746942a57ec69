{% extends "targets/portable/header.cl" %}

{# Only the runtime for CPUs has this extension. It takes a negated float that crosses a barrier to be the same in all
   work-items, and contracting a * b - c negates c. #}
{% block mathematics %}
{{ super() }}
{% if device.is_gpu %}
#ifdef cl_intel_vec_len_hint
#pragma OPENCL FP_CONTRACT OFF
#endif
{% endif %}
{% endblock %}
