{# What Winograd's kernels share: where a tile lies, and whether its results can be trusted. #}

// Declares the image, channel and first result of an item of the spectrum. Items that pad it lie past the last image.
#define PLACE_TILE(item) \
  index_t image = (item); \
{% if channels_inside %}
  const index_t channel = DIVMOD(image, inner); \
{% else %}
  const index_t channel = DIVIDE(image, inner); \
  image -= channel * inner.value; \
{% endif %}
  const index_t tile_x = DIVMOD(image, counts[1]) * step; \
  const index_t tile_y = DIVMOD(image, counts[0]) * step

#define IS_INSIDE(name, y, x) \
  ((image < name##_sizes[0]) & ((y) >= 0) & ((y) < name##_sizes[2]) & ((x) >= 0) & ((x) < name##_sizes[3]))
#define ELEMENT(name, first, second, y, x) \
  name[(first) * name##_strides[0] + (second) * name##_strides[1] + (y) * name##_strides[2] + (x) * name##_strides[3]]
#define READ_WINDOW(window, side, name, channel) \
  UNROLL for (int i = 0; i < side * side; i++) { \
    const index_t y = tile_y - padding[0] + i / side, x = tile_x - padding[1] + i % side; \
    window[i / side][i % side] = IS_INSIDE(name, y, x) ? ELEMENT(name, image, channel, y, x) : 0; \
  }

#define MAGNITUDE(value) as_float(as_int(value) & 0x7fffffff)
#define IS_FINITE(value) (MAGNITUDE(value) <= FLT_MAX)

// A window and a filter each have three measures. Multiplied and summed over the channels, `.x` is the square of the
// scale of the transforms' rounding. No result in the tile has a Σ|x||w| under `.y`, or fewer than `.z` nonzero terms.
#define SQUARE_SCALE 0x1p16f  // keeps the squares of small gradients in range

INLINE float4 as_measures(const float squares, const float largest, const float least) {
  const float raised = largest > 0 && squares < 0x1p-63f ? 0x1p-63f : squares;  // so that no product of two underflows
  return (float4)(raised, least, least > 0 ? 1.0f : 0.0f, 0.0f);
}

// A result's largest input may meet the smallest tap, but its other inputs then meet the second smallest or more.
INLINE float4 measure_window(const float window[4][4], const bool has_second_row, const bool has_second_column) {
  float squares = 0, largest = 0, least = INFINITY;
  UNROLL for (int i = 0; i < 16; i++) {
    const float value = MAGNITUDE(window[i / 4][i % 4]);
    squares += (value * SQUARE_SCALE) * (value * SQUARE_SCALE);
    largest = MAX(largest, value);
  }
  UNROLL for (int result = 0; result < 4; result++) {
    float sum = 0, most = 0;
    UNROLL for (int tap = 0; tap < 9; tap++) {
      const float value = MAGNITUDE(window[result / 2 + tap / 3][result % 2 + tap % 3]);
      sum += value;
      most = MAX(most, value);
    }
    if ((result < 2 || has_second_row) && (result % 2 == 0 || has_second_column)) least = MIN(least, sum - most);
  }
  return as_measures(squares, largest, least);
}

INLINE float4 measure_filter(const float filter[3][3]) {
  float squares = 0, largest = 0, smallest = INFINITY, second = INFINITY;
  UNROLL for (int tap = 0; tap < 9; tap++) {
    const float value = MAGNITUDE(filter[tap / 3][tap % 3]), larger = MAX(smallest, value);
    squares += (value * SQUARE_SCALE) * (value * SQUARE_SCALE);
    largest = MAX(largest, value);
    second = MIN(second, larger);
    smallest = MIN(smallest, value);
  }
  return as_measures(squares, largest, second);
}

// The more terms a plain sum has, the more it may round. Finite squares rule out infinities, NaNs and overflow.
INLINE bool is_trusted(const float4 measures) {
  const float allowed = measures.y * MIN(measures.z / 4, 12.0f) * (SQUARE_SCALE * SQUARE_SCALE);
  return IS_FINITE(measures.x) && measures.x <= allowed * allowed;
}
