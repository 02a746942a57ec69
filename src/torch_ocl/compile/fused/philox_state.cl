{% call kernel() %}
  out[0] = philox.seed, out[1] = philox.offset;
{% endcall %}
