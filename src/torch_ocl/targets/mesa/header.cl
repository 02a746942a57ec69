{% extends "targets/portable/header.cl" %}

{# Mesa 26 keeps a variable in scratch memory once its address is cast. That happens to a struct when a function uses
   its first field, or copies one with a gap, so that field is left unused and fills the gap. Subscripts on vectors
   are an extension of Mesa's clang. #}
{% block registers %}
#define STRUCT_START int unused;
#define WIDE_STRUCT_START long unused;
#define IF_SCALAR(type, x, scalar, vector) __builtin_choose_expr(sizeof(x) == sizeof(type), scalar, vector)
#define LANE(type, vector, lane) IF_SCALAR(type, vector, vector, IF_SCALAR(type, vector, (float2)0, vector)[lane])
{% endblock %}
