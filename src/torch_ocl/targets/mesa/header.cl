{% extends "targets/portable/header.cl" %}

{# Mesa 26 keeps a vector in scratch memory once its address is cast. Subscripts are an extension of its clang. #}
{% block lanes %}
#define IF_SCALAR(type, x, scalar, vector) __builtin_choose_expr(sizeof(x) == sizeof(type), scalar, vector)
#define LANE(type, vector, lane) IF_SCALAR(type, vector, vector, IF_SCALAR(type, vector, (float2)0, vector)[lane])
{% endblock %}
