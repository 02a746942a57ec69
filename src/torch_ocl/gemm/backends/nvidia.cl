{# Loading and storing for NVIDIA's matrix units.

   A stage holds each plane of a's tile, then of b's. A tile keeps the order of its operand's memory, in lines of up to
   128 bytes: one line for each row, or one for each k and 64 rows. A line's 16-byte chunks are permuted (swizzled) so
   that eight lines' chunks fall into different banks. #}
{% from "gemm/loaders/matrix.cl" import locate, locate_batch, exists, offset %}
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

#define WARP_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")
#define STAGING_ROW_BYTES {{ STAGING_BYTES // 64 }}
#define WARP_STAGING_BYTES (8 * STAGING_ROW_BYTES)

{% raw %}
INLINE void stage_pair(const uint address, const float x, const float y) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" :: "r"(address), "f"(x), "f"(y) : "memory");
}

INLINE float unstage1(const uint address) {
  float x;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(x) : "r"(address));
  return x;
}

INLINE float4 unstage4(const uint address) {
  float x, y, z, w;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "r"(address));
  return (float4)(x, y, z, w);
}
{% endraw %}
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

{# Stores a warp's 16 rows. Of each 8 columns a lane holds a pair, in one row and in the row 8 below. They pass through
   8 rows of `staging`, so that each store covers whole cache lines: stores of single sectors run at a third the speed. #}
{% macro store_rows(sums, columns, first_row, first_column, staging) %}
{% set SPAN = [64, columns] | min %}
{% set WIDTH = OUT.width %}
{% set ACROSS = [32, SPAN // WIDTH] | min %}
{% set PARTS = SPAN // WIDTH // ACROSS %}
{% set DOWN = 32 // ACROSS %}
{% set has_bias = ADDEND and addend_is == "row" %}
  {
    const index_t own_first = {{ first_column }} + lane % {{ ACROSS }} * {{ WIDTH }};
    {% if has_bias %}
    float bias[{{ columns // ACROSS }}];
    UNROLL for (int i = 0; i < {{ columns // ACROSS }}; i++) {
      {{ epilogue.fetch_addend("bias[i]", 0, "own_first + i / %d * %d + i %% %d" % (WIDTH, WIDTH * ACROSS, WIDTH)) }}
    }
    {% endif %}
    UNROLL for (int below = 0; below < 2; below++) {
      place_t out_places[{{ 8 // DOWN }}];
      const index_t own_row = {{ first_row }} + below * 8 + lane / {{ ACROSS }};
      UNROLL for (int i = 0; i < {{ 8 // DOWN }}; i++) {{ locate("out_places[i]", OUT, "rows", "own_row + i * %d" % DOWN) }}
      UNROLL for (int span = 0; span < {{ columns // SPAN }}; span++) {
        WARP_BARRIER();
        UNROLL for (int block = 0; block < {{ SPAN // 8 }}; block++) {
          const int pair = (span * {{ SPAN // 8 }} + block) * 4 + below * 2;
          stage_pair({{ staging }} + lane / 4 * STAGING_ROW_BYTES + block * 32 + lane % 4 * 8, {{ sums }}[pair], {{ sums }}[pair + 1]);
        }
        WARP_BARRIER();
        UNROLL for (int part = 0; part < {{ PARTS }}; part++) {
          const int vector = span * {{ PARTS }} + part;
          const index_t column = own_first + vector * {{ WIDTH * ACROSS }};
          VECTOR(float, {{ WIDTH }}) values[{{ 8 // DOWN }}];
          UNROLL for (int i = 0; i < {{ 8 // DOWN }}; i++) {
            const int byte = (lane / {{ ACROSS }} + i * {{ DOWN }}) * STAGING_ROW_BYTES + (part * {{ ACROSS }} + lane % {{ ACROSS }}) * {{ 4 * WIDTH }};
            values[i] = unstage{{ WIDTH }}({{ staging }} + byte);
            UNROLL for (int j = 0; j < {{ WIDTH }}; j++) {
              {{ epilogue.scale("LANE(float, values[i], j)", "own_row + i * %d" % DOWN, "column + j", "bias[vector * %d + j]" % WIDTH if has_bias) }}
            }
          }
          {% if is_atomic %}
          UNROLL for (int i = 0; i < {{ 8 // DOWN }}; i++) {{ epilogue.add_atomically("values[i]", "out_places[i]", "column") }}
          {% else %}
          UNROLL for (int i = 0; i < {{ 8 // DOWN }}; i++) {{ epilogue.store("values[i]", "out_places[i]", "column", WIDTH) }}
          {% endif %}
        }
      }
    }
  }
{% endmacro %}
