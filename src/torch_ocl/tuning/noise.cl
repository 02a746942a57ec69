{# Values in [-1, 1) that the dtype holds exactly. checker.py computes the same ones. #}
{% call kernel_for_each("item") %}
  uint bits = (uint)item + 0x9e3779b9u * (uint)stream;
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  bits ^= bits >> 16;
  STORE(out, item, (out_t)(as_int(bits) >> {{ 32 - digits }}) / {{ 2 ** (digits - 1) }});
{% endcall %}
