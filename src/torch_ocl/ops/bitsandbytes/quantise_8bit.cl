{% with code_space = "__global" %}{% include "ops/bitsandbytes/codes.cl" %}{% endwith %}

{% call kernel_for_each("i") %}
  const index_t block = DIVIDE(i, block_size);
  out[i] = nearest_code(code, normalised(LOAD(x, i), absmax[block], block < whole_blocks));
{% endcall %}
