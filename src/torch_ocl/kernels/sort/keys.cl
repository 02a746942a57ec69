{# Keys, which order as unsigned integers the way that values of `dtype` sort. Kernels move the values' own bits. #}
typedef {{ "ulong" if dtype.itemsize == 8 else "uint" }} key_t;
#define KEY_BITS {{ 8 * dtype.itemsize }}
#define SIGN ((key_t)1 << (KEY_BITS - 1))
#define ONES (SIGN | (SIGN - 1))

INLINE key_t key_of(const key_t bits, const int descending) {
{% if dtype.is_floating_point %}
  {% set fraction = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[dtype | c_name] %}
  // Both zeros are equal, and every NaN is the largest.
  const key_t infinity = SIGN - ((key_t)1 << {{ fraction }});
  const key_t number = bits > SIGN ? bits ^ ONES : bits | SIGN;
  const key_t key = (bits & ~SIGN) > infinity ? ONES : number;
{% elif dtype | c_name == "bool8" %}
  const key_t key = bits != 0;
{% else %}
  const key_t key = bits{{ " ^ SIGN" if dtype.is_signed }};
{% endif %}
  return key ^ (descending ? ONES : 0);
}
#define KEY(bits) key_of(bits, descending)

#define DIGITS 256
#define DIGIT(key, shift) ((uint)((key) >> (shift)) & (DIGITS - 1))

// The work-item's share of `count` things.
#define EACH_OWN(i, count) for (int i = item; i < (count); i += {{ local_size[0] }})
