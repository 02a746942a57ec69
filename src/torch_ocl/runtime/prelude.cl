{# What every kernel may use. docs/kernels.md describes it. #}
{% if device.fp64 %}
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
{% endif %}
{% if device.native_half %}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
{% endif %}
typedef {{ "long" if program.is_wide else "int" }} index_t;

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define UNROLL _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The flag holds the code and ticket of the first failure that the host has not seen, and then those of the last.
// A queue's launches run in order, and the work-items of one all write the same ticket, so no atomics are needed.
INLINE void report_failure(__global long* flag, const long code, const long ticket, const long checked) {
  if (flag[3] <= checked) flag[0] = code, flag[1] = ticket;
  flag[2] = code, flag[3] = ticket;
}
#define RAISE(name) report_failure(name##_flag, arguments.name.code, arguments.name.ticket, arguments.name.checked)

{% if program.is_wide %}
#define QUOTIENT(n, value, multiplier, shift) ((n) / (value))
{% elif not device.is_gpu %}
// PoCL 3.0 calls every built-in function, even mul_hi and min, rather than inlining it.
#define QUOTIENT(n, value, multiplier, shift) ((int)((((ulong)(uint)(n) * (multiplier) >> 32) + (uint)(n)) >> (shift)))
{% else %}
#define QUOTIENT(n, value, multiplier, shift) ((int)((mul_hi((uint)(n), multiplier) + (uint)(n)) >> (shift)))
{% endif %}
#define DIVIDE(n, divisor) QUOTIENT(n, (divisor).value, (divisor).multiplier, (divisor).shift)

// Divides *n in place and returns the remainder. Mesa may copy a whole struct through scratch memory.
INLINE index_t divide_in_place(index_t* n, const index_t value, const uint multiplier, const uint shift) {
  const index_t whole = *n;
  *n = QUOTIENT(whole, value, multiplier, shift);
  return whole - *n * value;
}
#define DIVMOD(n, divisor) divide_in_place(&(n), (divisor).value, (divisor).multiplier, (divisor).shift)

// VECTOR(float, 4) is float4, and VECTOR(float, 1) is float.
#define VECTOR(type, n) JOIN(WIDEN_, n)(type)
#define WIDEN_1(type) type
{% for n in (2, 4, 8, 16) %}
#define WIDEN_{{ n }}(type) type##{{ n }}
{% endfor %}
#define CONVERT(type, n) JOIN(convert_, VECTOR(type, n))

// A cast would drop the const of a tensor that the launch did not declare as written.
#define WRITABLE(pointer) ((void)sizeof(*(pointer) = 0), (pointer))

// A GPU wants one aligned access. A CPU takes any alignment.
{% if device.is_gpu %}
#define READ(n, type, pointer) (*(__global const VECTOR(type, n)*)(pointer))
#define WRITE(n, type, pointer, bits) (*(__global VECTOR(type, n)*)WRITABLE(pointer) = (bits))
{% else %}
#define UNALIGNED(n, type) struct __attribute__((packed)) { VECTOR(type, n) vector; }
#define READ(n, type, pointer) (((__global const UNALIGNED(n, type)*)(pointer))->vector)
#define WRITE(n, type, pointer, bits) (((__global UNALIGNED(n, type)*)WRITABLE(pointer))->vector = (bits))
{% endif %}
#define DECODE(n, tensor) JOIN(tensor##_decode, n)
#define ENCODE(n, tensor) JOIN(tensor##_encode, n)
// PACKED(n, tensor) is the type in which n elements travel, and wait in registers until UNPACK gives their values.
#define WORDS_1(type) type
{% for n in (2, 4, 8, 16) %}
#define WORDS_{{ n }}(type) uint{{ n // 2 if n > 2 }}
{% endfor %}
#define PACKED_AS(family, type, n) JOIN(family, n)(type)
#define PACKED(n, tensor) PACKED_AS(tensor##_packing, tensor##_stored, n)
#define UNPACK(n, tensor) JOIN(tensor##_unpack, n)
#define LOAD_PACKED(n, tensor, i) READ(1, PACKED(n, tensor), tensor + (i))
#define LOADN(n, tensor, i) UNPACK(n, tensor)(LOAD_PACKED(n, tensor, i))
#define STOREN(n, tensor, i, value) WRITE(1, PACKED(n, tensor), tensor + (i), JOIN(tensor##_pack, n)(value))
#define LOAD(tensor, i) DECODE(1, tensor)(tensor[i])
#define STORE(tensor, i, value) (tensor[i] = ENCODE(1, tensor)(value))

{% set tensors = program.parameters | selectattr("kind", "eq", "tensor") | list %}
{% set dtypes = tensors | map(attribute="dtype.name") | list %}
{% set dtypes = dtypes + [UNIT_DTYPE | default(none)] + CODECS | default(()) | list %}
{% set coded = dtypes | select("in", ("float16", "bfloat16", "bool8")) | list %}
{% include target_header %}
{% include "runtime/codecs.cl" %}

typedef struct { STRUCT_START index_t value; uint multiplier, shift; } divisor_t;
typedef struct { STRUCT_START ulong seed, offset; } philox_t;

{% for tensor in tensors %}
#define {{ tensor }}_stored {{ tensor.dtype.stored }}
#define {{ tensor }}_t {{ tensor.dtype.value }}
#define {{ tensor }}_decode decode_{{ tensor.dtype.name if tensor.dtype.name in coded else "plain" }}_
#define {{ tensor }}_encode encode_{{ tensor.dtype.name if tensor.dtype.name in coded else "plain" }}_
{% if device.is_gpu and tensor.dtype.name in ("float16", "bfloat16") %}
#define {{ tensor }}_packing WORDS_
#define {{ tensor }}_unpack unpack_{{ tensor.dtype.name }}_
#define {{ tensor }}_pack pack_{{ tensor.dtype.name }}_
{% else %}
#define {{ tensor }}_packing WIDEN_
#define {{ tensor }}_unpack {{ tensor }}_decode
#define {{ tensor }}_pack {{ tensor }}_encode
{% endif %}
{% endfor %}
