{# With an end, the second half counts back from it, so that both ends are exact. #}
{% if end %}
#define TERM(i) (i < count / 2 ? start + stride * i : end - stride * (count - 1 - i))
{% else %}
#define TERM(i) (start + stride * i)
{% endif %}
{% call kernel_for_each("i") %}
  STORE(out, i, (out_t){{ "pow(base, TERM(i))" if base else "TERM(i)" }});
{% endcall %}
