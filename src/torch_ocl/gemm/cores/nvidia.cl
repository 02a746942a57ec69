{# Loading and storing for NVIDIA's matrix units.

   A stage holds each plane of a's tile, then of b's. A tile keeps the order of its operand's memory, in lines of up to
   128 bytes: one line for each row, or one for each k and 64 rows. A line's 16-byte chunks are permuted (swizzled) so
   that eight lines' chunks fall into different banks. #}
{% from "gemm/matrix.cl" import locate, locate_batch, exists, offset %}
{% import "gemm/epilogue.cl" as epilogue with context %}
{% set operands = ((A, TILE_M), (B, TILE_N)) %}

{% macro declare(loaders) %}
#define STAGE_BYTES {{ 2 * PLANES * (TILE_M + TILE_N) * TILE_K }}
#define a_PLANE(plane) ((plane) * {{ 2 * TILE_M * TILE_K }})
#define b_PLANE(plane) (a_PLANE({{ PLANES }}) + (plane) * {{ 2 * TILE_N * TILE_K }})
#define SWIZZLED(byte, line) ((byte) ^ (((byte) >> 3) & ((line) - 16)))
{% for M, tile in operands %}
{% if M.along_rows %}
{% set deep = [loaders // 8, TILE_K] | min %}
{% set wide = loaders // deep * 8 %}
#define {{ M.name }}_BYTE(row, k) SWIZZLED((row) / 64 * {{ 128 * TILE_K }} + (k) * 128 + (row) % 64 * 2, 128)
#define {{ M.name }}_ROWS {{ [1, tile // wide] | max }}
#define {{ M.name }}_KS {{ TILE_K // deep }}
#define {{ M.name }}_ROW(i) (loader % 8 * 8 + loader / {{ 8 * deep }} * 64 + (i) * {{ wide }})
#define {{ M.name }}_K(j) (loader / 8 % {{ deep }} + (j) * {{ deep }})
#define {{ M.name }}_SHIFT(i, j) ((i) * {{ 2 * wide * TILE_K }} + (j) * {{ 128 * deep }})
{% else %}
{% set wide = loaders * 8 // TILE_K %}
#define {{ M.name }}_BYTE(row, k) SWIZZLED((row) * {{ 2 * TILE_K }} + (k) * 2, {{ 2 * TILE_K }})
#define {{ M.name }}_ROWS {{ [1, tile // wide] | max }}
#define {{ M.name }}_KS 1
#define {{ M.name }}_ROW(i) (loader / {{ TILE_K // 8 }} + (i) * {{ wide }})
#define {{ M.name }}_K(j) (loader % {{ TILE_K // 8 }} * 8)
#define {{ M.name }}_SHIFT(i, j) ((i) * {{ 2 * wide * TILE_K }})
{% endif %}
#define {{ M.name }}_IS_LOADER {{ 1 if wide <= tile else "(%s_ROW(0) < %d)" % (M.name, tile) }}
{% endfor %}

// Copies 16 bytes to local memory in the background, or writes zeros.
INLINE void copy_chunk(const uint target, __global const ushort* source, const bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(target), "l"((ulong)source), "r"(exists ? 16 : 0) : "memory");
}

INLINE float from_neighbour(const float value) {
  float received;
  asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, 0xffffffff;" : "=f"(received) : "f"(value));
  return received;
}
{% endmacro %}

{% macro locate_rows() %}
  {% for M, tile in operands %}
  {{ locate_batch(M, "matrix") }}
  place_t {{ M.name }}_places[{{ M.name }}_ROWS];
  UNROLL for (int i = 0; i < {{ M.name }}_ROWS; i++) {{ locate(M.name ~ "_places[i]", M, "rows", "%s_first + %s_ROW(i)" % (M.name, M.name)) }}
  {% endfor %}
{% endmacro %}

{% macro load_stage(address, step) %}
  {% for M, tile in operands %}
  UNROLL for (int j = 0; j < {{ M.name }}_KS && {{ M.name }}_IS_LOADER; j++) {
    place_t k;
    {{ locate("k", M, "columns", "(%s) * %d + %s_K(j)" % (step, TILE_K, M.name)) }}
    UNROLL for (int i = 0; i < {{ M.name }}_ROWS; i++) {
      const bool is_there = {{ exists(M, M.name ~ "_places[i]", "k") }};
      const index_t at = is_there ? {{ offset(M, M.name ~ "_places[i]", "k") }} : 0;
      const uint target = {{ address }} + {{ M.name }}_BYTE({{ M.name }}_ROW(0), {{ M.name }}_K(0)) + {{ M.name }}_SHIFT(i, j);
      {% for plane in range(PLANES) %}
      copy_chunk(target + {{ M.name }}_PLANE({{ plane }}), {{ M.name }} + {{ plane }} * (long){{ M.name }}_plane_stride + at, is_there);
      {% endfor %}
    }
  }
  {% endfor %}
{% endmacro %}

{# Stores a warp's 16 rows. Of each 8 columns a lane holds a pair, in one row and in the row 8 below. #}
{% macro store_rows(sums, columns, first_row, first_column) %}
  UNROLL for (int i = 0; i < {{ columns // 2 }}; i++) {
    const index_t row = {{ first_row }} + lane / 4 + i / 2 % 2 * 8;
    const index_t column = {{ first_column }} + i / 4 * 8 + lane % 4 * 2 + i % 2;
    {{ epilogue.scale(sums ~ "[i]", "row", "column") }}
  }
  UNROLL for (int below = 0; below < 2; below++) {
    place_t out_row;
    {{ locate("out_row", OUT, "rows", first_row ~ " + lane / 4 + below * 8") }}
    {% if OUT.width == 4 %}
    // Neighbouring lanes trade pairs, so that each stores four columns.
    const bool is_odd = lane % 2;
    UNROLL for (int block = 0; block < {{ columns // 8 }}; block += 2) {
      const float2 left = (float2)({{ sums }}[block * 4 + below * 2], {{ sums }}[block * 4 + below * 2 + 1]);
      const float2 right = (float2)({{ sums }}[block * 4 + below * 2 + 4], {{ sums }}[block * 4 + below * 2 + 5]);
      const float2 received = (float2)(from_neighbour(is_odd ? left.x : right.x), from_neighbour(is_odd ? left.y : right.y));
      const float4 value = is_odd ? (float4)(received, right) : (float4)(left, received);
      {{ epilogue.store("value", "out_row", first_column ~ " + (block + is_odd) * 8 + (lane & 2) * 2", 4) }}
    }
    {% else %}
    UNROLL for (int i = 0; i < {{ columns // 4 }}; i++) {
      {{ epilogue.store(sums ~ "[i / 2 * 4 + below * 2 + i % 2]", "out_row", first_column ~ " + i / 2 * 8 + lane % 4 * 2 + i % 2", 1) }}
    }
    {% endif %}
  }
{% endmacro %}
