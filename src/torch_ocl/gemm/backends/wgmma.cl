{# Two warp groups multiply. They share a tile by rows, or by columns if it has only 64 rows; or they take whole tiles
   in turn, so that one stores while the other multiplies. A third group keeps a ring of stages filled, running ahead
   into the next tile; where they gather, a third and a fourth take steps in turn. Each stage has a `full` and an
   `empty` barrier. Instructions that only sm_90a has are written as comments, for runtime/ptx.py. #}
{% from "gemm/loaders/matrix.cl" import declare_place %}
{% from "gemm/backends/tiled.cl" import find_tile with context %}
{% import "gemm/backends/nvidia.cl" as nvidia with context %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set COLUMNS = TILE_N if TILE_M == 128 else TILE_N // 2 %}
{% set BLOCKS = 2 if TAKES_TURNS else 1 %}{# of 64 rows, for each group #}
{% set SUMS = COLUMNS // 2 %}
{% set PROMOTES = PLANES > 1 %}
{% set LOADING_GROUPS = local_size[0] // 128 - 2 %}
{% set TRADES_REGISTERS = PROMOTES and LOADING_GROUPS > 1 and SUMS > 32 %}{# loaders leave some for the promoted sums #}
{{ declare_place() }}
{{ nvidia.declare(128) }}
{% if GATHERS %}
{% import "gemm/backends/gathering.cl" as gathering with context %}
{{ gathering.declare() }}
{% endif %}
#define HOPPER(instruction) asm volatile("//sm_90a " instruction "\n" ::: "memory")
#define REGISTERS(c) {% for i in range(SUMS) %}"+f"(c[{{ i }}]){{ ", " if not loop.last }}{% endfor +%}
// The compiler must not move or copy the accumulators while the units own them.
#define PIN(c) asm volatile("" : REGISTERS(c) :: "memory")
#define MULTIPLY(c, a, b, accumulates) asm volatile( \
    "//sm_90a {.reg .pred p; setp.ne.b32 p, %{{ SUMS + 2 }}, 0; " \
    "wgmma.mma_async.sync.aligned.m64n{{ COLUMNS }}k16.f32.{{ ELEMENT }}.{{ ELEMENT }} " \
    "{ {%- for i in range(SUMS) %}%{{ i }}{{ "," if not loop.last }}{% endfor -%} }, %{{ SUMS }}, %{{ SUMS + 1 }}, " \
    "p, 1, 1, {{ A.along_rows | int }}, {{ B.along_rows | int }};}\n" \
    : REGISTERS(c) : "l"(a), "l"(b), "r"(accumulates))

// A descriptor holds, in units of 16 bytes, the address and the strides between blocks of 64 rows and of 8 lines.
{% for M in (A, B) %}
{% set line = 128 if M.along_rows else 2 * TILE_K %}
#define {{ M.name }}_DESCRIPTOR(address) ((ulong)({{ 1 if line == 128 else 2 }}u << 30 | {{ line // 2 }}u) << 32 | \
    ({{ 8 * TILE_K if M.along_rows else 1 }}u << 16 | ((address) & 0x3ffff) >> 4))
#define {{ M.name }}_ADVANCE(plane, k) (({{ M.name }}_PLANE(plane) + (k) * {{ 128 if M.along_rows else 2 }}) >> 4)
{% endfor %}

INLINE void wait_for(const uint barrier, const uint phase) {
  uint is_done;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_done) : "r"(barrier), "r"(phase) : "memory");
  } while (!is_done);
}

INLINE void arrive(const uint barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

#define SKIP_STAGES(count) if ((stage += (count)) >= {{ STAGES }}) { stage -= {{ STAGES }}; phase ^= 1; }
#define NEXT_STAGE() SKIP_STAGES(1)

{% call kernel() %}
  __local uchar stage_ring[1024] __attribute__((aligned(128)));
  __local ulong barriers[2 * {{ STAGES }} + 2];
  HOPPER("grow stage_ring to {{ STAGES * 2 * PLANES * (TILE_M + TILE_N) * TILE_K + STAGING_BYTES + 1024 }}");
  {% if TRADES_REGISTERS %}
  HOPPER("limit registers to 128");
  {% endif %}
  const uint ring = ((uint)(ulong)stage_ring + 1023) & ~1023u;  // swizzling works on absolute addresses
  const uint full = (uint)(ulong)barriers;
  const uint empty = full + 8 * {{ STAGES }};
  const uint turns = empty + 8 * {{ STAGES }};
  const uint item = get_local_id(0);
  uint group;  // through a shuffle, which tells the assembler that a warp agrees on it
  asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(group) : "r"(item / 128));
  if (item < {{ STAGES }}) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 128;" :: "r"(full + 8 * item) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], {{ 4 if TAKES_TURNS else 8 }};" :: "r"(empty + 8 * item) : "memory");
  }
  if (item < 2) asm volatile("mbarrier.init.shared::cta.b64 [%0], 4;" :: "r"(turns + 8 * item) : "memory");
  BARRIER();
  uint stage = 0, phase = 0;

  if (group >= 2) {
    {% if TRADES_REGISTERS %}
    HOPPER("setmaxnreg.dec.sync.aligned.u32 104;");
    {% endif %}
    const int loader = item % 128;
    {% if GATHERS %}
    {{ gathering.prepare() }}
    bool holds_step = false;
    index_t others = stage = group - 2;  // the other groups' steps before this one's next
    // One lap more than there are tiles, to stage the last step.
    for (index_t tile = first_tile + get_group_id(0);; tile += get_num_groups(0)) {
      {{ find_tile("min(tile, end_tile - 1)") }}
      {{ gathering.locate_rows() }}
      const bool is_over = tile >= end_tile;
      index_t step = first_step + others;
      for (; is_over || step < end_step; step += {{ LOADING_GROUPS }}) {
        if (holds_step) {
          wait_for(empty + 8 * stage, phase ^ 1);
          {{ gathering.stage(A, A_SHARE, "ring + stage * STAGE_BYTES") }}
        }
        {{ gathering.fetch(A, A_SHARE, "step") }}
        if (holds_step) {
          {{ gathering.stage(B, B_SHARE, "ring + stage * STAGE_BYTES") }}
          arrive(full + 8 * stage);
          SKIP_STAGES({{ LOADING_GROUPS }});
        }
        if (is_over) return;
        {{ gathering.fetch(B, B_SHARE, "step") }}
        holds_step = true;
      }
      others = step - max(first_step, end_step);
    }
    {% else %}
    for (index_t tile = first_tile + get_group_id(0); tile < end_tile; tile += get_num_groups(0)) {
      {{ find_tile("tile") }}
      {{ nvidia.locate_rows() }}
      for (index_t step = first_step; step < end_step; step++) {
        wait_for(empty + 8 * stage, phase ^ 1);
        {{ nvidia.load_stage("ring + stage * STAGE_BYTES", "step") }}
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(full + 8 * stage) : "memory");
        NEXT_STAGE();
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    {% endif %}
    return;
  }

  {% if TRADES_REGISTERS %}
  HOPPER("setmaxnreg.inc.sync.aligned.u32 152;");
  {% endif %}
  const int lane = item % 32;
  const uint staging = ring + {{ STAGES }} * STAGE_BYTES + item / 32 * WARP_STAGING_BYTES;
  const int group_row = {{ "group * 64" if TILE_M > 64 * BLOCKS else 0 }};
  const int group_column = {{ "group * %d" % COLUMNS if TILE_N > COLUMNS else 0 }};
  uint taken = 0;  // tiles so far
  for (index_t tile = first_tile + get_group_id(0); tile < end_tile; tile += get_num_groups(0), taken++) {
    {{ find_tile("tile") }}
    {% if TAKES_TURNS %}
    if (taken % 2 != group) {
      stage += max(end_step - first_step, (index_t)0);
      phase ^= stage / {{ STAGES }} % 2;
      stage %= {{ STAGES }};
      continue;
    }
    // A barrier's phase is one bit, so a group may not look at a stage while the other is a lap behind.
    if (taken) wait_for(turns + 8 * group, (taken - 1) / 2 % 2);
    {% endif %}
    float sums[{{ BLOCKS }}][{{ SUMS }}]{{ ", partial[%d]" % SUMS if PROMOTES }};
    UNROLL for (int i = 0; i < {{ SUMS }}; i++) {
      {% for block in range(BLOCKS) %}sums[{{ block }}][i] = {% endfor %}{{ "partial[i] = " if PROMOTES }}0;
    }
    {% set accumulators = ["partial"] if PROMOTES else ["sums[0]", "sums[1]"][:BLOCKS] %}
    uint in_use = 0;  // the barrier of the stage that the units still read
    for (index_t step = first_step; step < end_step; step++) {
      const uint address = ring + stage * STAGE_BYTES;
      const ulong a_tile = a_DESCRIPTOR(address + group_row * {{ 2 * TILE_K }});
      const ulong b_tile = b_DESCRIPTOR(address + group_column * {{ 2 * TILE_K }});
      wait_for(full + 8 * stage, phase);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      {% for c in accumulators %}
      PIN({{ c }});
      {% endfor %}
      HOPPER("wgmma.fence.sync.aligned;");
      {% for a_plane, b_plane in PASSES %}
      {% set is_first_pass = loop.first %}
      {% for k in range(0, TILE_K, 16) %}
      {% set accumulates = 0 if PROMOTES and is_first_pass and loop.first else 1 %}
      {% for c in accumulators %}
      MULTIPLY({{ c }}, a_tile + a_ADVANCE({{ a_plane }}, {{ k }}) + {{ loop.index0 * 8 * TILE_K }}, b_tile + b_ADVANCE({{ b_plane }}, {{ k }}), {{ accumulates }});
      {% endfor %}
      {% endfor %}
      {% endfor %}
      HOPPER("wgmma.commit_group.sync.aligned;");
      {% if PROMOTES %}
      // The units truncate as they accumulate, so each step's sums move on to ordinary additions.
      HOPPER("wgmma.wait_group.sync.aligned 0;");
      PIN(partial);
      if (lane == 0) arrive(empty + 8 * stage);
      UNROLL for (int i = 0; i < {{ SUMS }}; i++) sums[0][i] += partial[i];
      {% else %}
      HOPPER("wgmma.wait_group.sync.aligned 1;");
      if (lane == 0 && step > first_step) arrive(in_use);
      in_use = empty + 8 * stage;
      {% endif %}
      NEXT_STAGE();
    }
    {% if TAKES_TURNS %}
    if (lane == 0) arrive(turns + 8 * (group ^ 1));
    {% endif %}
    {% if not PROMOTES %}
    HOPPER("wgmma.wait_group.sync.aligned 0;");
    {% for c in accumulators %}
    PIN({{ c }});
    {% endfor %}
    if (lane == 0 && end_step > first_step) arrive(in_use);
    {% endif %}
    {{ epilogue.prepare("matrix" if is_atomic else "slice") }}
    const index_t warp_row = a_first + group_row + (int)(item / 32 % 4 * 16);
    {% for block in range(BLOCKS) %}
    {{ nvidia.store_rows("sums[%d]" % block, COLUMNS, "warp_row + %d" % (64 * block), "b_first + group_column", "staging") }}
    {% endfor %}
  }
{% endcall %}
