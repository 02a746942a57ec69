{# Uses each feature that the device claims. features.py knows the right answers. #}
{% set items = local_size[0] %}
__kernel __attribute__((reqd_work_group_size({{ items }}, 1, 1)))
void {{ program.name }}(__global const uint* words, __global const float* values, __global uint* out) {
  const int item = get_local_id(0), at = get_global_id(0), count = get_global_size(0);
  {% if device.shuffle_width %}
  out[at] = shuffle_word(words[at], 5 * item + 3);
  {% endif %}
  {% if device.float_atomics %}
  add_float_atomically((__global float*)out + count + item % 2, item);
  {% endif %}
  {% if device.packed_dots %}
  out[2 * count + at] = as_uint(add_packed_dot(words[at], words[at ^ 1], 0x1p-24f));
  {% endif %}
  {% if device.native_half %}
  out[3 * count + at] = as_uint(decode_float16_1(at));
  out[4 * count + at] = encode_float16_1(values[at]);
  {% endif %}
}
