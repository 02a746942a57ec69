{# Built-in functions for a CPU's kernels. PoCL 3.0, with its LLVM 14, calls even `min`, and a call spills every vector
   register. Clang prefers an overload that has `enable_if`, and other types still reach PoCL's. #}
#if __clang_major__ == 14
#define PREFERRED INLINE __attribute__((overloadable, enable_if(true, "")))
{% for type in ("int", "long", "uchar", "uchar8") %}
PREFERRED {{ type }} min(const {{ type }} a, const {{ type }} b) { return b < a ? b : a; }
{% endfor %}
{% for type in ("int", "long") %}
PREFERRED {{ type }} max(const {{ type }} a, const {{ type }} b) { return a < b ? b : a; }
PREFERRED {{ type }} clamp(const {{ type }} a, const {{ type }} low, const {{ type }} high) {
  return min(max(a, low), high);
}
PREFERRED u{{ type }} abs(const {{ type }} a) { return a < 0 ? -(u{{ type }})a : a; }
{% endfor %}
{% for w in ("", 8) %}
PREFERRED float{{ w }} fabs(const float{{ w }} a) { return as_float{{ w }}(as_int{{ w }}(a) & INT_MAX); }
PREFERRED float{{ w }} copysign(const float{{ w }} a, const float{{ w }} b) {
  return as_float{{ w }}((as_int{{ w }}(a) & INT_MAX) | (as_int{{ w }}(b) & INT_MIN));
}
PREFERRED float{{ w }} fmax(const float{{ w }} a, const float{{ w }} b) { return a < b || a != a ? b : a; }
PREFERRED float{{ w }} native_recip(const float{{ w }} a) { return 1 / a; }
{% endfor %}
PREFERRED int all(const int8 a) { return __builtin_reduce_and(a) < 0; }
PREFERRED float sqrt(const float a) { return __builtin_sqrtf(a); }
PREFERRED float8 sqrt(const float8 a) {
  return (float8)(sqrt(a.s0), sqrt(a.s1), sqrt(a.s2), sqrt(a.s3), sqrt(a.s4), sqrt(a.s5), sqrt(a.s6), sqrt(a.s7));
}
#ifdef __AVX__
{% for name in ("rint", "floor", "ceil", "trunc") %}
PREFERRED float8 {{ name }}(const float8 a) { return __builtin_ia32_roundps256(a, {{ 8 + loop.index0 }}); }
{% endfor %}
#endif
#ifdef __FMA__
PREFERRED float fma(const float a, const float b, const float c) { return __builtin_fmaf(a, b, c); }
#endif

{% if device.fp64 %}
// PoCL's own go lane by lane through many special cases. Ordinary arguments are quicker in double precision.
PREFERRED float8 pow(const float8 a, const float8 b) {
  const int8 is_ordinary = as_int8(a) >= 0 && b != 0 && fabs(b) < INFINITY;
  const float8 power = convert_float8(exp(convert_double8(b) * log(convert_double8(a))));
  return all(is_ordinary) ? power : is_ordinary ? power : (float8)(pow(a.lo, b.lo), pow(a.hi, b.hi));
}

PREFERRED float8 fmod(const float8 a, const float8 b) {
  if (!all(fabs(a) < 0x1p23f * fabs(b) && fabs(b) < INFINITY)) return (float8)(fmod(a.lo, b.lo), fmod(a.hi, b.hi));
  const double8 whole = convert_double8(convert_int8(convert_double8(a) / convert_double8(b)));
  return copysign(convert_float8(convert_double8(a) - whole * convert_double8(b)), a);
}

// The sine of a plus `quarters` quarter turns, below 2^22. The first part of pi / 2 multiplies without rounding.
INLINE float8 turned_sine(const float8 a, const int quarters) {
  const double8 whole = convert_double8(a) * M_2_PI + 0x1.8p52 - 0x1.8p52;
  const float8 r = convert_float8(convert_double8(a) - whole * 0x1.921fb54p0 - whole * 0x1.10b4611a62633p-30);
  const float8 s = r * r;
  const float8 odd = r - r * s * (1 / 6.0f - s * (1 / 120.0f - s * (1 / 5040.0f - s * (1 / 362880.0f))));
  const float8 even = 1 - s * (0.5f - s * (1 / 24.0f - s * (1 / 720.0f - s * (1 / 40320.0f - s * (1 / 3628800.0f)))));
  const int8 quadrant = convert_int8(whole) + quarters;
  return as_float8(as_int8((quadrant & 1) != 0 ? even : odd) ^ (quadrant & 2) << 30);
}

PREFERRED float8 sin(const float8 a) {
  return all(fabs(a) < 0x1p22f) ? a == 0 ? a : turned_sine(a, 0) : (float8)(sin(a.lo), sin(a.hi));
}

PREFERRED float8 cos(const float8 a) {
  return all(fabs(a) < 0x1p22f) ? turned_sine(a, 1) : (float8)(cos(a.lo), cos(a.hi));
}

// Stirling's series, eight steps further on for small arguments.
PREFERRED float lgamma(const float a) {
  if (!(a > 0 && a < INFINITY) || a == 1 || a == 2) return lgamma((float2)a).x;
  double z = a, steps = 1;
  if (a < 8) UNROLL for (int k = 0; k < 8; k++) steps *= z++;
  const double s = 1 / (z * z);
  const double series = 1 - s * (1 / 30.0 - s * (1 / 105.0 - s * (1 / 140.0 - s * (1 / 99.0 - s * (691 / 30030.0)))));
  const double2 logs = log((double2)(z, steps));
  return (z - 0.5) * logs.x - z + 0.91893853320467274178 + series / (12 * z) - logs.y;
}
{% endif %}
#endif
