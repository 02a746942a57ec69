{# The eigenvalues of D + rho z z^T are the roots of 1 + sum(weight / (pole - x)), with poles D and weights rho z^2.
   The problem is scaled to about 1. Pole i counts as moved by i * spacing, so that no two are equal. #}
{% include "linalg/team.cl" %}

{% if device.is_gpu %}
#define LANE_NUMBERS ((R)0)
{% else %}
#define LANE_NUMBERS ((wide_t)({{ range(16 if (PART | c_type) == "float" else 8) | join(", ") }}))
{% endif %}
// The last lanes may lie past the end, and are to be masked. Sums go by runs, which keeps their rounding small.
#define RUN (64 * WIDTH)
#define EACH_RUN(start, size) for (int start = 0; start < (size); start += RUN)
#define EACH_IN_RUN(i, start, size) _Pragma("unroll 4") for (int i = start; i < MIN(start + RUN, size); i += WIDTH)
// Both terms have one sign, so this has a small relative error.
#define BETWEEN(pole, rank, origin, origin_rank) (((pole) - (origin)) + ((rank) - (origin_rank)) * spacing)

// Gives root j's distance from the nearer of its two poles, and that pole's rank.
INLINE R find_root(__global const R* poles, __global const R* weights, const int size, const int j, const R rho,
                   const R spacing, int* origin) {
  const bool is_last = j == size - 1;
  const R gap = is_last ? 8 * rho : poles[j + 1] - poles[j] + spacing;
  R side = 1, t = gap / 2, high = t, low = weights[j] / (2 + 16 * rho / gap);
  *origin = j;
  for (int step = 0; step < 100; step++) {
    // The terms of the poles behind the origin and ahead of it, and their slopes. The factor keeps those in range.
    const R factor = sqrt(t), base = poles[*origin], base_rank = *origin;
    R behind = 0, ahead = 0, slope_behind = 0, slope_ahead = 0;
    EACH_RUN(start, size) {
      wide_t negative = 0, positive = 0, negative_slope = 0, positive_slope = 0;
      EACH_IN_RUN(i, start, size) {
        const wide_t rank = (R)i + LANE_NUMBERS;
        const wide_t inverse = 1 / (side * BETWEEN(WIDE(poles + i), rank, base, base_rank) - t);
        const wide_t term = WIDE(weights + i) * inverse, slope = term * (factor * inverse);
        const wide_t direction = rank < (R)size ? inverse : (wide_t)0;
        negative += direction < 0 ? term : (wide_t)0, negative_slope += direction < 0 ? slope : (wide_t)0;
        positive += direction > 0 ? term : (wide_t)0, positive_slope += direction > 0 ? slope : (wide_t)0;
      }
      behind -= sum_of_lanes(negative), slope_behind += sum_of_lanes(negative_slope);
      ahead += sum_of_lanes(positive), slope_ahead += sum_of_lanes(positive_slope);
    }
    R value = side + ahead - behind, near = slope_behind * factor, far = slope_ahead * ((gap - t) / factor);
    if (step == 0 && value < 0 && !is_last) {
      const R held = near;
      near = far, far = held, value = -value, side = -1, *origin = j + 1;
      low = weights[j + 1] / (2 + 16 * rho / gap);
    }
    if (value < 0) low = t;
    else high = t;

    // The root of a function with the same value and slopes, and just these two poles.
    const R constant_term = value + near - far, alpha = near * (t / gap), beta = far * (1 - t / gap);
    const R b = constant_term + alpha + beta, difference = constant_term - alpha + beta;
    const R root = sqrt(difference * difference + 4 * alpha * beta);
    const R next = gap * (b > 0 ? 2 * alpha / (b + root) : (b - root) / (2 * constant_term));
    if (ABS(value) <= 2 * EPSILON * (1 + ahead + behind)) return side * (ABS(next - t) < t / 4 ? next : t);
    if (high - low <= 2 * EPSILON * high) break;
    t = next > low && next < high && step < 24 ? next : sqrt(low) * sqrt(high);
  }
  return side * t;
}

// The weight of pole i for which the computed roots are exact. With it, the eigenvectors come out orthogonal.
INLINE R exact_weight(__global const R* poles, __global const R* origins, __global const R* origin_ranks,
                      __global const R* offsets, const int size, const int i, const R spacing) {
  const R pole = poles[i];
  wide_t product = 1;
  EACH_RUN(start, size - 1) {
    wide_t part = 1;
    EACH_IN_RUN(j, start, size - 1) {
      const wide_t rank = (R)j + LANE_NUMBERS;
      const wide_t to_root = BETWEEN(WIDE(origins + j), WIDE(origin_ranks + j), pole, (R)i) + WIDE(offsets + j);
      const wide_t to_pole = rank < (R)i ? BETWEEN(WIDE(poles + j), rank, pole, (R)i)
                                         : BETWEEN(WIDE(poles + j + 1), rank + 1, pole, (R)i);
      part *= rank < (R)(size - 1) ? to_root / to_pole : (wide_t)1;
    }
    product *= part;
  }
  R weight = BETWEEN(origins[size - 1], origin_ranks[size - 1], pole, (R)i) + offsets[size - 1];
  UNROLL for (int lane = 0; lane < WIDTH; lane++) weight *= LANE(R, product, lane);
  return weight;
}
