{# Brings rows into matrix.cl's local memory. 16-bit planes are copied in the background. fp32 rows wait in registers
   between start_load and finish_load, which splits them. A chunk that does not exist is never read. #}
#define ROWS_AT_ONCE (ITEMS / 8)
#define CHUNKS(height) (((height) + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE * SLABS)
#define ROW_OF(i) (ITEM / 8 + (i) / SLABS * ROWS_AT_ONCE)
#define DIM_OF(i) ((i) % SLABS * 64 + ITEM % 8 * 8)
#define EACH_CHUNK(i, height) EACH(i, CHUNKS(height)) if ((height) % ROWS_AT_ONCE == 0 || ROW_OF(i) < (height))
#define PLACE_OF(i, height, plane) \
  (CHUNK(ITEM / 8, ITEM % 8) + (SLAB(height, plane, (i) % SLABS) + (i) / SLABS * ROWS_AT_ONCE * ROW_BYTES))
typedef float8 in_flight_t;

// Rounds a pair, and leaves what is left of it. `may_overflow` keeps the largest floats finite.
INLINE uint take_plane(float2* rest, const bool may_overflow) {
  const uint pair = may_overflow ? nearest_finite_pair(round_pair(*rest)) : round_pair(*rest);
  *rest -= (float2)(as_float(pair << 16), as_float(pair & 0xffff0000u));
  return pair;
}

INLINE void start_load(const shared_t target, const int height, in_flight_t* in_flight, const rows_t rows) {
  EACH_CHUNK(i, height) {
    const bool exists = ROW_OF(i) < rows.count && (rows.width == HEAD || DIM_OF(i) < rows.width);
    __global const query_stored* source = rows.first + (ROW_OF(i) * rows.stride + DIM_OF(i));
    {% if query.dtype.name == "float32" %}
    in_flight[i] = exists ? (float8)(READ(4, float, source), READ(4, float, source + 4)) : (float8)(0);
    {% else %}
    EACH(plane, PLANES) copy_16_bytes(target + PLACE_OF(i, height, plane), source + plane * rows.plane_stride, exists);
    {% endif %}
  }
}

INLINE void finish_load(const shared_t target, const int height, const in_flight_t* in_flight) {
  {% if query.dtype.name == "float32" %}
  EACH_CHUNK(i, height) {
    float2 rest[4] = {in_flight[i].s01, in_flight[i].s23, in_flight[i].s45, in_flight[i].s67};
    EACH(plane, PLANES) {
      uint pairs[4];
      EACH(j, 4) pairs[j] = take_plane(rest + j, PLANES > 1 && plane == 0);
      *(__local uint4*)(target + PLACE_OF(i, height, plane)) = (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
    }
  }
  {% endif %}
}

INLINE void load_notes(const shared_t target, __global const uint* notes, const index_t count) {
  EACH(i, (TILE + ITEMS - 1) / ITEMS) {
    const int row = ITEM + i * ITEMS;
    if (row < TILE) copy_4_bytes(target + 4 * row, notes + row, row < count);
  }
}
