{# 2 x 4 warps share a tile. All of them load, several steps ahead of the one that they multiply. #}
{% from "gemm/loaders/matrix.cl" import declare_place %}
{% from "gemm/backends/tiled.cl" import find_tile with context %}
{% from "gemm/backends/nvidia_instructions.cl" import declare_multiply %}
{% import "gemm/backends/nvidia.cl" as nvidia with context %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set ROWS, COLUMNS = TILE_M // 2, TILE_N // 4 %}
{{ declare_place() }}
{{ nvidia.declare(256) }}

// A block of 16 rows and 16 k, as four 8 x 8 quarters: the lower rows second, the later k last.
{% for M in (A, B) %}
INLINE uint4 {{ M.name }}_block(const uint address, const int row, const int k, const int lane) {
  {% if M.along_rows %}
  const uint line = address + {{ M.name }}_BYTE(row + (lane & 8), k + lane / 16 * 8 + lane % 8);
  {% else %}
  const uint line = address + {{ M.name }}_BYTE(row + lane % 16, k + lane / 16 * 8);
  {% endif %}
  uint x, y, z, w;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{{ ".trans" if M.along_rows }}.shared.b16 {%raw%}{%0, %1, %2, %3}{%endraw%}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(line) : "memory");
  return (uint4)(x, y, z, w);
}
{% endfor %}

{{ declare_multiply(ELEMENT) }}

{% call kernel() %}
  __local uchar stage_ring[{{ STAGES }} * STAGE_BYTES] __attribute__((aligned(128)));
  const uint ring = (uint)(ulong)stage_ring;
  const int loader = get_local_id(0) % 256;
  const int lane = loader % 32;
  const int warp_row = loader / 128 * {{ ROWS }};
  const int warp_column = loader / 32 % 4 * {{ COLUMNS }};
  {{ find_tile("first_tile + (index_t)get_group_id(0)") }}
  {{ nvidia.locate_rows() }}
  float sums[{{ ROWS // 16 }}][{{ COLUMNS // 2 }}];
  UNROLL for (int i = 0; i < {{ ROWS // 16 }}; i++) {
    UNROLL for (int j = 0; j < {{ COLUMNS // 2 }}; j++) sums[i][j] = 0;
  }

  uint filling = 0;
  for (index_t step = first_step - {{ STAGES - 1 }}; step < end_step; step++) {
    asm volatile("cp.async.wait_group {{ STAGES - 2 }};" ::: "memory");
    BARRIER();
    if (step + {{ STAGES - 1 }} < end_step) {
      {{ nvidia.load_stage("ring + filling * STAGE_BYTES", "step + %d" % (STAGES - 1)) }}
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    filling = filling == {{ STAGES - 1 }} ? 0 : filling + 1;
    if (step < first_step) continue;

    const uint address = ring + filling * STAGE_BYTES;  // the oldest stage
    UNROLL for (int k = 0; k < {{ TILE_K }}; k += 16) {
      uint4 b_blocks[{{ PLANES }}][{{ COLUMNS // 16 }}];
      UNROLL for (int plane = 0; plane < {{ PLANES }}; plane++) {
        UNROLL for (int j = 0; j < {{ COLUMNS // 16 }}; j++) b_blocks[plane][j] = b_block(address + b_PLANE(plane), warp_column + j * 16, k, lane);
      }
      UNROLL for (int i = 0; i < {{ ROWS // 16 }}; i++) {
        uint4 a_blocks[{{ PLANES }}];
        UNROLL for (int plane = 0; plane < {{ PLANES }}; plane++) a_blocks[plane] = a_block(address + a_PLANE(plane), warp_row + i * 16, k, lane);
        {% if PLANES > 1 %}
        float partial[{{ COLUMNS // 2 }}] = {0};  // the units truncate as they accumulate
        {% endif %}
        {% for a_plane, b_plane in PASSES %}
        UNROLL for (int j = 0; j < {{ COLUMNS // 8 }}; j++) {
          const uint4 both = b_blocks[{{ b_plane }}][j / 2];
          multiply({{ "partial" if PLANES > 1 else "sums[i]" }} + j * 4, a_blocks[{{ a_plane }}], j % 2 ? both.yw : both.xz);
        }
        {% endfor %}
        {% if PLANES > 1 %}
        UNROLL for (int j = 0; j < {{ COLUMNS // 2 }}; j++) sums[i][j] += partial[j];
        {% endif %}
      }
    }
  }

  BARRIER();
  const uint staging = ring + loader / 32 * WARP_STAGING_BYTES;
  {{ epilogue.prepare("slice") }}
  {% for block in range(ROWS // 16) %}
  {{ nvidia.store_rows("sums[%d]" % block, COLUMNS, "a_first + warp_row + %d" % (16 * block), "b_first + warp_column", "staging") }}
  {% endfor %}
{% endcall %}
