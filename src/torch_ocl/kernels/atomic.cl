{# Atomic updates from the 32-bit atomics of OpenCL 1.2. #}

{# Replaces *pointer by `combine` of its value `a` and the caller's `b`. The type has 32 bits. #}
{% macro atomic_combine(pointer, type, combine) %}
{
  volatile __global uint* const word = (volatile __global uint*)WRITABLE({{ pointer }});
  uint seen = atomic_or(word, 0), expected;  // a plain read would race with the other updates
  do {
    expected = seen;
    const {{ type }} a = as_{{ type }}(expected);
    const uint wanted = as_uint(({{ type }})({{ combine }}));
    if (wanted != expected) seen = atomic_cmpxchg(word, expected, wanted);
  } while (seen != expected);
}
{% endmacro %}

{# Adds the caller's `b` to *pointer. #}
{% macro atomic_sum(pointer, type) %}
{% if type == "float" and device.float_atomics %}
add_float_atomically(WRITABLE({{ pointer }}), b);
{% elif type == "float" %}
{{ atomic_combine(pointer, type, "a + b") }}
{% elif type in ("long", "ulong") %}
{
  // Each half on its own. Whoever overflows the low half carries.
  volatile __global uint* const halves = (volatile __global uint*)WRITABLE({{ pointer }});
  const uint low = (uint)b;
  const uint carry = atomic_add(halves, low) + low < low;
  const uint high = (uint)((ulong)b >> 32) + carry;
  if (high) atomic_add(halves + 1, high);
}
{% else %}
atomic_add({{ pointer }}, b);
{% endif %}
{% endmacro %}
