{# For one output position on one axis: the window of input positions that it reads, and their weights. #}
typedef weights_t T;

// Keys's cubic convolution kernel.
INLINE T cubic(const T distance, const T a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a : 0;
}

INLINE T sinc(const T x) {
  return x == 0 ? 1 : sinpi(x) / (x * {{ "M_PI" if weights.dtype.value == "double" else "M_PI_F" }});
}

{% set shapes = {
  "linear": "max(1 - distance, (T)0)",
  "cubic": "cubic(distance, -0.5f)" if is_antialiased else "cubic(distance, -0.75f)",
  "lanczos": "distance < 3 ? sinc(distance) * sinc(distance / 3) : 0",
} %}

{% call kernel_for_each("position") %}
  __global T* const row = weights + position * taps;
  const index_t last = size - 1;
{% if shape.startswith("nearest") %}
  const index_t first = min((index_t)(float)((position{{ " + (T)0.5f" if shape == "nearest_exact" }}) * scale), last);
  const index_t end = first + 1;
  row[0] = 1;
{% elif shape == "area" %}
  const index_t first = (long)position * size / count, end = ((position + 1L) * size - 1) / count + 1;
  for (index_t tap = first; tap < end; tap++) row[tap - first] = 1 / (T)(end - first);
{% elif is_antialiased %}
  // Shrinking widens the filter.
  const T widening = max(scale, (T)1);
  const T centre = scale * (position + (T)0.5f);
  const index_t first = clamp((index_t)(centre - {{ radius }} * widening + 0.5f), (index_t)0, size);
  const index_t end = clamp((index_t)(centre + {{ radius }} * widening + 0.5f), first, min(size, first + taps));
  T total = 0;
  for (index_t tap = first; tap < end; tap++) {
    const T distance = fabs((tap - centre + 0.5f) / widening);
    row[tap - first] = {{ shapes[shape] }};
    total += row[tap - first];
  }
  for (index_t tap = first; tap < end && total != 0; tap++) row[tap - first] /= total;
{% else %}
  T centre = aligns_corners ? scale * position : fma(scale, position + (T)0.5f, (T)-0.5f);
  {% if shape == "linear" %}
  centre = max(centre, (T)0);
  {% endif %}
  const index_t below = min((index_t)floor(centre), last);
  const T fraction = clamp(centre - below, (T)0, (T)1);
  const index_t first = max(below + 1 - {{ radius }}, (index_t)0);
  const index_t end = min(below + {{ radius }}, last) + 1;
  for (index_t tap = first; tap < end; tap++) row[tap - first] = 0;
  // Taps beyond an edge add their weight to it.
  for (int step = 1 - {{ radius }}; step <= {{ radius }}; step++) {
    const T distance = fabs(step - fraction);
    row[clamp(below + step, first, end - 1) - first] += {{ shapes[shape] }};
  }
{% endif %}
  windows[2 * position] = first;
  windows[2 * position + 1] = end;
{% endcall %}
