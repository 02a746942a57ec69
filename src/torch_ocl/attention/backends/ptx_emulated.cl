{# ptx.cl's instructions in plain OpenCL C, slowly, so that any device can test the matrix engine's logic.
   Lanes show each other their registers at the start of `memory`. #}
#define EXCHANGE_BYTES (ITEMS * 32)
#define SHOWN(item) ((__local uint*)memory + (item) * 8)
#define WARP_LANE(lane) (ITEM / 32 * 32 + (lane))
#define shared_address(memory, pointer) ((uint)((pointer) - (memory)))
#define same_in_warp(value) (value)
#define await_copies()
#define BEGIN_PRODUCTS()
#define COMMIT_PRODUCTS()
#define AWAIT_PRODUCTS(pending)
#define PIN(value)
#define PIN_BITS(value)

INLINE void show(const shared_t memory, const uint* first, const int first_count, const uint* second,
                 const int second_count) {
  BARRIER();
  EACH(i, first_count + second_count) SHOWN(ITEM)[i] = i < first_count ? first[i] : second[i - first_count];
  BARRIER();
}

INLINE void copy_16_bytes(const shared_t target, __global const void* source, const bool exists) {
  *(__local uint4*)target = exists ? *(__global const uint4*)source : (uint4)(0);
}

INLINE void copy_4_bytes(const shared_t target, __global const void* source, const bool exists) {
  *(__local uint*)target = exists ? *(__global const uint*)source : 0;
}

{% if query.dtype.name == "float32" %}
#define DECODE_HALF(bits) as_float((uint)(bits) << 16)
INLINE uint round_pair(const float2 values) {
  const uint2 word = as_uint2(values);
  const uint2 halves = values != values ? (uint2)(0x7fc0) : (word + 0x7fffu + (word >> 16 & 1u)) >> 16;
  return halves.x | halves.y << 16;
}
{% else %}
#define DECODE_HALF DECODE(1, query)
INLINE uint round_pair(const float2 values) { return as_uint(ENCODE(2, query)(values)); }
{% endif %}

INLINE float swap_lanes(const shared_t memory, const float value, const int mask) {
  const uint bits = as_uint(value);
  show(memory, &bits, 1, 0, 0);
  return as_float(SHOWN(ITEM ^ mask)[0]);
}

INLINE float half_of(const uint pair, const int which) { return DECODE_HALF((ushort)(pair >> 16 * which)); }

// Column k of the item's row r in a 16 x 16 left operand, whose four registers the warp has shown.
INLINE float shown_left(const shared_t memory, const int r, const int k) {
  return half_of(SHOWN(ITEM / 4 * 4 + k % 8 / 2)[k / 8 * 2 + r], k % 2);
}

// Lanes 8i to 8i + 7 name the rows of 8 x 8 matrix i. Each lane gets two neighbours from each matrix.
INLINE void load_matrices(const shared_t memory, uint* out, const shared_t row, const bool transposes) {
  const uint address = shared_address(memory, row);
  show(memory, &address, 1, 0, 0);
  EACH(i, 4) {
    out[i] = 0;
    EACH(which, 2) {
      const int across = ITEM % 32 / 4, along = ITEM % 4 * 2 + which;
      const shared_t source = memory + SHOWN(WARP_LANE(i * 8 + (transposes ? along : across)))[0];
      out[i] |= (uint)((__local ushort*)source)[transposes ? across : along] << 16 * which;
    }
  }
}

INLINE void mma(const shared_t memory, float* upper, float* lower, const uint* a, const uint* b) {
  show(memory, a, 4, b, 2);
  EACH(c, 2) EACH(k, 16) {
    const float right = half_of(SHOWN(WARP_LANE(STREAMED(c) * 4 + k % 8 / 2))[4 + k / 8], k % 2);
    upper[c] += shown_left(memory, 0, k) * right;
    lower[c] += shown_left(memory, 1, k) * right;
  }
}

INLINE float described(const shared_t memory, const ulong descriptor, const int row, const int dim) {
  const uint start = descriptor & 0x3fff, slab_step = descriptor >> 16 & 0x3fff, group_step = descriptor >> 32 & 0x3fff;
  const uint address = (start + dim / 64 * slab_step + row / 8 * group_step) * 16 + row % 8 * ROW_BYTES + dim % 64 * 2;
  return DECODE_HALF(*(__local ushort*)(memory + (address ^ (address >> 7 & 7) << 4)));
}

INLINE void wgmma_rows_by_rows(const shared_t memory, float out[ROWS][COLUMNS], const ulong a, const ulong b,
                               const bool adds) {
  EACH(r, ROWS) EACH(c, COLUMNS) {
    float sum = 0;
    EACH(k, 16) sum += described(memory, a, HELD(r) % 64, k) * described(memory, b, STREAMED(c), k);
    out[r][c] = adds ? out[r][c] + sum : sum;
  }
}

INLINE void wgmma_registers_by_columns(const shared_t memory, float out[ROWS][SPAN / 4], const uint* a, const ulong b,
                                       const bool adds) {
  show(memory, a, 4, 0, 0);
  EACH(r, ROWS) EACH(d, SPAN / 4) {
    float sum = 0;
    EACH(k, 16) sum += shown_left(memory, r, k) * described(memory, b, k, DIM(d));
    out[r][d] = adds ? out[r][d] + sum : sum;
  }
}
