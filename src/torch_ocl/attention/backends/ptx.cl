{# The PTX instructions behind matrix.cl. ptx_emulated.cl says what each does, in OpenCL C. #}
{% set type = "f16" if query.dtype.name == "float16" else "bf16" %}
#define shared_address(memory, pointer) ((uint)(ulong)(pointer))

{% for bytes, cache in ((16, "cg"), (4, "ca")) %}
INLINE void copy_{{ bytes }}_bytes(const shared_t target, __global const void* source, const bool exists) {
  asm volatile("cp.async.{{ cache }}.shared.global [%0], [%1], {{ bytes }}, %2;"
               :: "r"(shared_address(0, target)), "l"((ulong)source), "r"(exists ? {{ bytes }} : 0) : "memory");
}
{% endfor %}

INLINE void await_copies(void) {
  asm volatile("cp.async.wait_all;" ::: "memory");
  {% if tiling.instruction == "wgmma" %}
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  {% endif %}
}

INLINE uint round_pair(const float2 values) {
  uint pair;
  asm("cvt.rn.{{ type }}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values.y), "f"(values.x));
  return pair;
}

INLINE float swap_lanes(const shared_t memory, const float value, const int mask) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(mask));
  return other;
}

{% if tiling.instruction == "mma" %}
INLINE void load_matrices(const shared_t memory, uint* out, const shared_t row, const bool transposes) {
  {% for suffix in (".trans", "") %}
  {{ "if (transposes)" if suffix else "else" }}
    asm volatile("ldmatrix.sync.aligned.m8n8.x4{{ suffix }}.shared.b16 {%raw%}{%0, %1, %2, %3}{%endraw%}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) : "r"(shared_address(0, row)) : "memory");
  {% endfor %}
}

INLINE void mma(const shared_t memory, float* upper, float* lower, const uint* a, const uint* b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{{ type }}.{{ type }}.f32 "
               "{%raw%}{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}{%endraw%};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
{% else %}
#define HOPPER(instruction) asm volatile("//sm_90a " instruction "\n" ::: "memory")
#define BEGIN_PRODUCTS() HOPPER("wgmma.fence.sync.aligned;")
#define COMMIT_PRODUCTS() HOPPER("wgmma.commit_group.sync.aligned;")
#define AWAIT_PRODUCTS(pending) HOPPER("wgmma.wait_group.sync.aligned " #pending ";")
// Keeps the compiler from moving a register's uses across the lines above.
#define PIN(value) asm volatile("" : "+f"(value) :: "memory")
#define PIN_BITS(value) asm volatile("" : "+r"(value) :: "memory")

// Lets the assembler keep what follows from `value` in the registers that a warp shares.
INLINE int same_in_warp(const int value) {
  int same;
  asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(same) : "r"(value));
  return same;
}

{% macro registers(first, count) %}{{ "{%" ~ range(first, first + count) | join(", %") ~ "}" }}{% endmacro %}
{% macro wgmma(columns, operands, flags, inputs) %}
  {% for adds in (1, 0) %}
  {{ "if (adds)" if adds else "else" }}
    asm volatile("//sm_90a wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ type }}.{{ type }} "
                 "{{ registers(0, columns // 2) }}, {{ operands }}, {{ adds }}, 1, 1, {{ flags }};\n"
                 :
    {% for i in range(columns // 2) %}
                   "{{ "=+"[adds] }}f"(out[{{ i // 2 % 2 }}][{{ i // 4 * 2 + i % 2 }}]){{ "," if not loop.last }}
    {% endfor %}
                 : {{ inputs }});
  {% endfor %}
{% endmacro %}

INLINE void wgmma_rows_by_rows(const shared_t memory, float out[ROWS][COLUMNS], const ulong a, const ulong b,
                               const bool adds) {
  {{ wgmma(tiling.tile, "%%%d, %%%d" % (tiling.tile // 2, tiling.tile // 2 + 1), "0, 0", '"l"(a), "l"(b)') }}
}

{% set span = 64 if tiling.planes > 1 else tiling.head %}
INLINE void wgmma_registers_by_columns(const shared_t memory, float out[ROWS][SPAN / 4], const uint* a, const ulong b,
                                       const bool adds) {
  {% set operands = registers(span // 2, 4) ~ ", %" ~ (span // 2 + 4) %}
  {{ wgmma(span, operands, "1", '"r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)') }}
}
{% endif %}
