{# Each bin of a region is the mean of a grid of bilinear samples. #}
{% from "ops/vision/bins.cl" import for_each_bin, visit with context %}
typedef image_t T;

// One bin's samples along one axis. Only `visited` of them, from `first` on, may lie in the image.
typedef struct { T start, step, count, first; int visited; } samples_t;

INLINE samples_t find_samples(const T low, const T high, const index_t bin, const index_t bins, const index_t size,
                              const index_t ratio, const bool is_aligned) {
  const T length = (is_aligned ? high - low : fmax(high - low, 1)) / bins;
  samples_t found = {low + bin * length, 0, ratio > 0 ? ratio : ceil(length), 0, ratio};
  found.step = length / found.count;
  if (ratio <= 0) {
    // Several such samples are over half a pixel apart, so a huge region costs no more than the image.
    found.first = fmax(floor((-1 - found.start) / found.step) - 1, 0);
    found.visited = fmin(fmax(found.count - found.first, 0), 2 * size + 8);
  }
  return found;
}

// Two neighbouring pixels and the second's weight.
typedef struct { bool is_inside; index_t pixels[2]; T fraction; } pair_t;

INLINE pair_t find_pair(const samples_t samples, const int number, const index_t size) {
  const T position = samples.start + (samples.first + number + 0.5f) * samples.step;
  const T clamped = fmin(fmax(position, 0), size - 1);
  const index_t below = min((index_t)clamped, size - 1);
  const pair_t pair = {position >= -1 && position <= size, {below, min(below + 1, size - 1)}, clamped - below};
  return pair;
}

{% call for_each_bin() %}
  #define CORNER(number) ((T)LOAD(regions, 5 * region + number) * scale - (is_aligned ? 0.5f : 0))
  const samples_t down = find_samples(CORNER(2), CORNER(4), bin_row, bin_rows.value, height, ratio, is_aligned);
  const samples_t across = find_samples(CORNER(1), CORNER(3), bin_column, bin_columns.value, width, ratio, is_aligned);
  const T samples = fmax(down.count * across.count, {{ "-INFINITY" if is_position_sensitive else 1 }});
  T value = {{ 0 if action == "forward" else "LOAD(pooled, bin) / samples" }};
  for (int row = 0; is_valid && row < down.visited; row++) {
    const pair_t y = find_pair(down, row, height);
    for (int column = 0; y.is_inside && column < across.visited; column++) {
      const pair_t x = find_pair(across, column, width);
      if (!x.is_inside) continue;
      UNROLL for (int corner = 0; corner < 4; corner++) {
        const index_t at = plane + y.pixels[corner / 2] * strides[2] + x.pixels[corner % 2] * strides[3];
        const T weight = (corner / 2 ? y.fraction : 1 - y.fraction) * (corner % 2 ? x.fraction : 1 - x.fraction);
        {{ visit() }}
      }
    }
  }
  {% if action == "forward" %}
  STORE(pooled, bin, value / samples);
  {% endif %}
{% endcall %}
