{% call kernel_for_each("i") %}
  STORE(out, i, code[x[i]] * LOAD(absmax, DIVIDE(i, block_size)));
{% endcall %}
