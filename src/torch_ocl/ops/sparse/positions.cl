{# Each entry's place in a contiguous tensor, or -1. #}
{% call kernel_for_each("entry") %}
  ulong position = 0;
  bool is_inside = true;
  UNROLL for (int dim = 0; dim < {{ sizes.length }}; dim++) {
    const long index = LOAD(indices, dim * strides[0] + entry * strides[1]);
    is_inside &= index >= 0 && index < sizes[dim];
    position = position * sizes[dim] + index;
  }
  if (!is_inside) RAISE(failure);
  STORE(out, entry, is_inside ? (long)position : -1);
{% endcall %}
