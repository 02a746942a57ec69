{# One work-item for each point of the grid, over every channel.
   Backward, it writes the grid's gradient, and each tap's pixel and weight for a scatter into the input's. #}
{% set rank = sizes.length %}
{% set taps = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] %}
typedef grid_t T;
enum { ZEROS, BORDER, REFLECTION };

// Along one axis. A position is -1 outside the input, and a slope is a weight's derivative by the grid's coordinate.
typedef struct { index_t positions[{{ taps }}]; T weights[{{ taps }}], slopes[{{ taps }}]; } taps_t;

// Brings a position into the input as the padding says, and scales `slope` by that step's derivative.
INLINE T padded(T position, T* slope, const index_t size, const int padding, const bool aligns_corners) {
  if (padding == REFLECTION) {
    const T edge = aligns_corners ? 0 : -0.5f;
    const T period = 2 * (size - 1 - 2 * edge);
    const T phase = period > 0 ? fmod(fabs(position - edge), period) : 0;
    if ((position < edge) != (2 * phase > period)) *slope = -*slope;
    position = edge + min(phase, period - phase);
  }
  if (padding == ZEROS || (position > 0 && position < size - 1)) return position;
  *slope = 0;
  return position > 0 ? size - 1 : 0;
}

INLINE taps_t find_taps(const T coordinate, const index_t size, const int padding, const bool aligns_corners) {
  T slope = (T)(size - aligns_corners) / 2;
  T centre = (coordinate + 1) * slope - (aligns_corners ? 0 : 0.5f);
  {% if mode != "bicubic" %}
  centre = padded(centre, &slope, size, padding, aligns_corners);
  {% endif %}
  taps_t found;
  UNROLL for (int tap = 0; tap < {{ taps }}; tap++) {
    {% if mode == "nearest" %}
    const T position = rint(centre);
    found.weights[tap] = 1;
    found.slopes[tap] = 0;
    {% elif mode == "bilinear" %}
    const T position = floor(centre) + tap;
    found.weights[tap] = 1 - fabs(centre - position);
    found.slopes[tap] = tap ? slope : -slope;
    {% else %}
    // Keys's cubic convolution kernel with a = -0.75. Here the padding moves each tap, and not the centre.
    const T d = fabs(centre - floor(centre) - (tap - 1));
    const bool is_near = tap == 1 || tap == 2;
    found.weights[tap] = is_near ? (1.25f * d - 2.25f) * d * d + 1 : ((3.75f - 0.75f * d) * d - 6) * d + 3;
    found.slopes[tap] = (is_near ? (3.75f * d - 4.5f) * d : (7.5f - 2.25f * d) * d - 6) * (tap < 2 ? slope : -slope);
    T unused = 0;
    const T position = padded(floor(centre) + (tap - 1), &unused, size, padding, aligns_corners);
    {% endif %}
    found.positions[tap] = position >= 0 && position < size ? min((index_t)position, size - 1) : -1;
  }
  return found;
}

{# Runs the caller's statements for each tap, with `is_inside`, `pixel`, `offset` and `weight`. #}
{% macro for_each_tap() %}
  UNROLL for (int tap = 0; tap < {{ taps ** rank }}; tap++) {
    bool is_inside = true;
    index_t pixel = 0, offset = 0;
    T weight = 1;
    {% for axis in range(rank) %}
    const int tap{{ axis }} = tap / {{ taps ** (rank - 1 - axis) }} % {{ taps }};
    is_inside &= axis{{ axis }}.positions[tap{{ axis }}] >= 0;
    pixel = pixel * sizes[{{ axis }}] + axis{{ axis }}.positions[tap{{ axis }}];
    offset += axis{{ axis }}.positions[tap{{ axis }}] * strides[{{ axis + 2 }}];
    weight *= axis{{ axis }}.weights[tap{{ axis }}];
    {% endfor %}
    {{ caller() }}
  }
{% endmacro %}

{% call kernel_for_each("item") %}
  index_t image = item;
  const index_t point = DIVMOD(image, points);
  // The grid lists the last axis first.
  {% for axis in range(rank) %}
  const T coordinate{{ axis }} = LOAD(grid, item * {{ rank }} + {{ rank - 1 - axis }});
  const taps_t axis{{ axis }} = find_taps(coordinate{{ axis }}, sizes[{{ axis }}], padding, aligns_corners);
  T change{{ axis }} = 0;
  {% endfor %}

  for (index_t channel = 0; channel < channels; channel++) {
    const index_t plane = image * strides[0] + channel * strides[1];
    const index_t out_at = (image * channels + channel) * points.value + point;
    {% if grad_grid %}
    const T grad = LOAD(out, out_at);
    {% call for_each_tap() %}
    const T value = is_inside ? grad * LOAD(input, plane + offset) : 0;
    {% for axis in range(rank) %}
    change{{ axis }} += value
      {%- for d in range(rank) %} * axis{{ d }}.{{ "slopes" if d == axis else "weights" }}[tap{{ d }}]{% endfor %};
    {% endfor %}
    {% endcall %}
    {% else %}
    T sum = 0;
    {% call for_each_tap() %}
    sum += weight * (is_inside ? LOAD(input, plane + offset) : 0);
    {% endcall %}
    STORE(out, out_at, sum);
    {% endif %}
  }

  {% if grad_grid %}
  {% for axis in range(rank) %}
  STORE(grad_grid, item * {{ rank }} + {{ rank - 1 - axis }}, change{{ axis }});
  {% endfor %}
  {% call for_each_tap() %}
  tap_pixels[item * {{ taps ** rank }} + tap] = is_inside ? pixel : -1;
  tap_weights[item * {{ taps ** rank }} + tap] = weight;
  {% endcall %}
  {% endif %}
{% endcall %}
