{# Hopper's matrix units. Four warps multiply 64 rows as one, straight from local memory, while the kernel goes on.
   Instructions that only sm_90a has are written as comments, for retargeting.py.

   The kernel lists the products that it needs in `wgmma_forms`: a function's `name`, the result's `columns`, and
   whether `a` and `b` are "plain" or "transposed" tiles; `a` may also be in "registers". With `in_place`, even a
   product that does not add keeps the sums' registers. #}
{% extends "targets/nvidia/mma.cl" %}

{% block instructions %}
{{ super() }}
#define HOPPER(instruction) asm volatile("//sm_90a " instruction "\n" ::: "memory")

// Up to 227 KB, of which the first 1,024 bytes may be lost: swizzling works on absolute addresses.
#define DECLARE_WGMMA_UNIT(unit, memory, bytes) \
  __local uchar arena[4096] __attribute__((aligned(128))); \
  HOPPER("grow arena to " #bytes); \
  const unit_t unit = 0; \
  __local uchar* const memory = (__local uchar*)(((ulong)arena + 1023) & ~1023ul)

#define LIMIT_REGISTERS(count) HOPPER("limit registers to " #count)
#define DIVIDE_APPROXIMATELY() HOPPER("divide approximately")  // and take square roots, in the whole kernel
#define GIVE_UP_REGISTERS(count) HOPPER("setmaxnreg.dec.sync.aligned.u32 " #count ";")
#define TAKE_REGISTERS(count) HOPPER("setmaxnreg.inc.sync.aligned.u32 " #count ";")

// Lets the units see what was written to local memory.
#define PUBLISH_COPIES() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_PRODUCTS() HOPPER("wgmma.fence.sync.aligned;")
#define COMMIT_PRODUCTS() HOPPER("wgmma.commit_group.sync.aligned;")
#define AWAIT_PRODUCTS(pending) HOPPER("wgmma.wait_group.sync.aligned " #pending ";")
// These keep the compiler from moving or copying a register across the lines above, while the units own it.
#define PIN(value) asm volatile("" : "+f"(value) :: "memory")
#define PIN_BITS(value) asm volatile("" : "+r"(value) :: "memory")

// Lets the assembler keep what follows from `value` in the registers that a warp shares.
INLINE int same_in_warp(const int value) {
  int same;
  asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(same) : "r"(value));
  return same;
}

// A tile's descriptor counts in chunks of 16 bytes. Its low word has the address and the step between slabs of 64
// elements. Its high word has the step between groups of eight lines, and the kind of swizzle.
#define DESCRIPTOR_LOW(unit, address, slab_bytes) (((address) & 0x3ffff) >> 4 | (slab_bytes) >> 4 << 16)
#define DESCRIPTOR_HIGH(line_bytes) (((line_bytes) == 128 ? 1u : 2u) << 30 | 8 * (line_bytes) >> 4)

{% for form in wgmma_forms | default(()) %}
{% set sums = form.columns // 2 %}
{% set in_registers = form.a == "registers" %}
INLINE void {{ form.name }}(const unit_t unit, float* c, const {{ "uint*" if in_registers else "ulong" }} a,
                            const ulong b, const bool adds) {
  {% for adds in (1, 0) %}
  if (adds == {{ adds }}) {
    asm volatile("//sm_90a wgmma.mma_async.sync.aligned.m64n{{ form.columns }}k16." PTX_TYPES
                 " { %{{ range(sums) | join(", %") }} }, "
    {% if in_registers %}
                 "{ %{{ range(sums + 1, sums + 5) | join(", %") }} }, %{{ sums }}, {{ adds }}, 1, 1, "
    {% else %}
                 "%{{ sums + 1 }}, %{{ sums }}, {{ adds }}, 1, 1, {{ (form.a == "transposed") | int }}, "
    {% endif %}
                 "{{ (form.b == "transposed") | int }};\n" :
    {% for i in range(sums) %}
                 "{{ "+" if adds or form.in_place else "=" }}f"(c[{{ i }}]){{ "," if not loop.last }}
    {% endfor %}
    {% if in_registers %}
                 : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
    {% else %}
                 : "l"(b), "l"(a));
    {% endif %}
  }
  {% endfor %}
}
{% endfor %}

// A barrier in local memory takes 8 bytes. Its phase, one bit, flips after `count` arrivals.
INLINE void init_barrier(const local_t barrier, const uint count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(count) : "memory");
}

INLINE void arrive(const local_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

INLINE void arrive_after_copies(const local_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(barrier) : "memory");
}

INLINE void wait_for(const local_t barrier, const uint phase) {
  uint is_done;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_done) : "r"(barrier), "r"(phase) : "memory");
  } while (!is_done);
}
{% endblock %}
