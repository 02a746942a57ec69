// 2^x for a softmax: x is never far above zero, and results below the normal range may be zero.
INLINE real power_of_two(real x) {
{% if is_cpu_shaped %}
  x = x < -127.0f ? (real)(-127.0f) : x;
  const real rounded = x + 0x1.8p23f;  // its lowest bits hold the nearest whole number
  const real fraction = x - (rounded - 0x1.8p23f);
  real power = 1.54614447e-4f;
  power = power * fraction + 1.34004282e-3f;
  power = power * fraction + 9.61805668e-3f;
  power = power * fraction + 5.55032723e-2f;
  power = power * fraction + 2.40226509e-1f;
  power = power * fraction + 6.93147207e-1f;
  power = power * fraction + 1.0f;
  return power * JOIN(as_, VECTOR(float, WIDTH))((JOIN(as_, VECTOR(uint, WIDTH))(rounded) + 127u) << 23);
{% else %}
  return quick_exp2(x);
{% endif %}
}
