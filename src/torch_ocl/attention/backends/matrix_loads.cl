{# Brings rows into matrix.cl's local memory. 16-bit planes are copied in the background, where the unit can.
   Otherwise rows wait in registers between start_load and finish_load, which splits fp32.
   A chunk that does not exist is never read. #}
{% if matrix_unit.copies_in_background %}
{# With a variable, NVIDIA's compiler makes the keys' gradient 8% slower for fp32 heads of 128. #}
#define DECLARE_LOADER(value)
#define LOADER ITEM
{% else %}
#define DECLARE_LOADER(value) const int loader = value
#define LOADER loader
{% endif %}
#define ROWS_AT_ONCE (ITEMS / 8)
#define CHUNKS(height) (((height) + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE * SLABS)
#define ROW_OF(i) (LOADER / 8 + (i) / SLABS * ROWS_AT_ONCE)
#define DIM_OF(i) ((i) % SLABS * 64 + LOADER % 8 * 8)
#define EACH_CHUNK(i, height) EACH(i, CHUNKS(height)) if ((height) % ROWS_AT_ONCE == 0 || ROW_OF(i) < (height))
#define PLACE_OF(i, height, plane) \
  (CHUNK_AT(LOADER / 8, LOADER % 8) + (SLAB(height, plane, (i) % SLABS) + (i) / SLABS * ROWS_AT_ONCE * ROW_BYTES))
{% set holds_planes = query.dtype.name != "float32" and not matrix_unit.copies_in_background %}
typedef {{ "struct { uint planes[PLANES][4]; }" if holds_planes else "float8" }} in_flight_t;

#define LARGEST_BFLOAT16 0x1.fep127f

// Rounds `piece`, and takes the outcome from `rest`.
INLINE uint take_piece(float2* rest, const float2 piece) {
  const uint pair = round_pair(piece);
  *rest -= (float2)(as_float(pair << 16), as_float(pair & 0xffff0000u));
  return pair;
}

// What a plane may take of infinities and of the largest floats. gemm/loaders/planes.cl says why.
INLINE float2 guarded(const float2 rest, const int plane) {
  const float2 special = plane == PLANES - 1 ? rest : plane == 0 ? copysign((float2)(1.0f), rest) : (float2)(0.0f);
  return fabs(rest) < INFINITY ? clamp(rest, -LARGEST_BFLOAT16, LARGEST_BFLOAT16) : special;
}

INLINE bool needs_guards(const float8 values) {
  const float4 four = fmax(fabs(values.lo), fabs(values.hi));
  return fmax(fmax(four.x, four.y), fmax(four.z, four.w)) > LARGEST_BFLOAT16;
}

INLINE void start_load(const shared_t target, const int height, in_flight_t* in_flight, const rows_t rows) {
  DECLARE_LOADER(UNHOISTED(ITEM));
  EACH_CHUNK(i, height) {
    const bool exists = ROW_OF(i) < rows.count && (rows.width == HEAD || DIM_OF(i) < rows.width);
    __global const query_stored* source = rows.first + (ROW_OF(i) * rows.stride + DIM_OF(i));
    {% if query.dtype.name == "float32" %}
    in_flight[i] = exists ? (float8)(READ(4, float, source), READ(4, float, source + 4)) : (float8)(0);
    {% elif holds_planes %}
    EACH(plane, PLANES) load_16_bytes(in_flight[i].planes[plane], source + plane * rows.plane_stride, exists);
    {% else %}
    EACH(plane, PLANES) {
      copy_16_bytes(local_address(target + PLACE_OF(i, height, plane)), source + plane * rows.plane_stride, exists);
    }
    {% endif %}
  }
}

INLINE void finish_load(const shared_t target, const int height, const in_flight_t* in_flight) {
  DECLARE_LOADER(ITEM);
  {% if query.dtype.name == "float32" %}
  EACH_CHUNK(i, height) {
    float8 values = in_flight[i];
    if (needs_guards(values)) {
      // Rare, so it stays a loop: unrolled, it would double the kernel.
      _Pragma("unroll 1") for (int j = 0; j < 4; j++, values = values.s23456701) {
        float2 rest = values.s01;
        EACH(plane, PLANES) {
          ((__local uint*)(target + PLACE_OF(i, height, plane)))[j] = take_piece(&rest, guarded(rest, plane));
        }
      }
    } else {
      float2 rest[4] = {values.s01, values.s23, values.s45, values.s67};
      EACH(plane, PLANES) {
        uint pairs[4];
        EACH(j, 4) pairs[j] = take_piece(rest + j, rest[j]);
        *(__local uint4*)(target + PLACE_OF(i, height, plane)) = (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
      }
    }
  }
  {% elif holds_planes %}
  EACH_CHUNK(i, height) EACH(plane, PLANES) {
    store_local_4(local_address(target + PLACE_OF(i, height, plane)), in_flight[i].planes[plane]);
  }
  {% endif %}
}

INLINE void load_statistics(const shared_t target, __global const uint* statistics, const index_t count) {
  EACH(i, (TILE + ITEMS - 1) / ITEMS) {
    const int row = ITEM + i * ITEMS;
    if (row < TILE) copy_4_bytes(local_address(target + 4 * row), statistics + row, row < count);
  }
}
