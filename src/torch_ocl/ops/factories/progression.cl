{# With an end, the second half counts back from it, so that both ends are exact. #}
{% call kernel_for_each("i") %}
  {% set value = "(i < count / 2 ? start + stride * i : end - stride * (count - 1 - i))" if end else "(start + stride * i)" %}
  STORE(out, i, (out_t){{ "pow(base, %s)" % value if base else value }});
{% endcall %}
