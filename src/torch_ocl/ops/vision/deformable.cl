{# A deformable convolution's windows. Each tap reads the image bilinearly, at its place plus an offset.
   "sample" writes the windows, `columns`. The other actions read their gradient: "offsets" gives that of the offsets
   and masks, and "atomic" and "ordered" the image's. All tensors are contiguous. #}
{% from "kernels/atomic.cl" import atomic_sum with context %}
typedef columns_t T;

// Finds the four pixels around a tap, which a group of channels shares.
#define LOCATE_TAP(group, tap, place) \
  index_t tap_row = tap, out_row = place; \
  const index_t tap_column = DIVMOD(tap_row, kernel_width), out_column = DIVMOD(out_row, out_width); \
  const index_t tap_number = (batch * groups.value + group) * taps.value + tap; \
  const index_t offset_at = 2 * tap_number * places.value + place, mask_at = tap_number * places.value + place; \
  const T y = out_row * stride[0] - padding[0] + tap_row * dilation[0] + (T)LOAD(offsets, offset_at); \
  const T x = out_column * stride[1] - padding[1] + tap_column * dilation[1] + \
              (T)LOAD(offsets, offset_at + places.value); \
  const bool is_near = y >= -1 && y < height && x >= -1 && x < width; \
  const index_t top = is_near ? floor(y) : -2, left = is_near ? floor(x) : -2; \
  const T down = is_near ? y - top : isnan(y) ? y : 0, across = is_near ? x - left : isnan(x) ? x : 0; \
  const T strength = {{ "LOAD(masks, mask_at)" if masks else 1 }}
#define HAS(corner) \
  (top + corner / 2 >= 0 && top + corner / 2 < height && left + corner % 2 >= 0 && left + corner % 2 < width)
#define PIXEL_AT(corner) ((plane * height + top + corner / 2) * width + left + corner % 2)
#define PIXEL(corner) (HAS(corner) ? (T)LOAD(image, PIXEL_AT(corner)) : 0)
#define WEIGHT(corner) ((corner / 2 ? down : 1 - down) * (corner % 2 ? across : 1 - across))
#define SAMPLE (WEIGHT(0) * PIXEL(0) + WEIGHT(1) * PIXEL(1) + WEIGHT(2) * PIXEL(2) + WEIGHT(3) * PIXEL(3))
#define COLUMN_AT ((plane * taps.value + tap) * places.value + place)

{% if action == "ordered" %}
{% call kernel_for_each("plane") %}
  index_t batch = plane / group_channels;
  const index_t group = DIVMOD(batch, groups);
  for (index_t tap = 0; tap < taps.value; tap++) {
    for (index_t place = 0; place < places.value; place++) {
      LOCATE_TAP(group, tap, place);
      const T value = strength * LOAD(columns, COLUMN_AT);
      UNROLL for (int corner = 0; corner < 4; corner++) {
        if (HAS(corner)) image[PIXEL_AT(corner)] += WEIGHT(corner) * value;
      }
    }
  }
{% endcall %}
{% else %}
{# A work-item takes one tap of one window, for a run of its group's channels. #}
{% call kernel_for_each("item") %}
  index_t batch = item;
  const index_t place = DIVMOD(batch, places);
  const index_t tap = DIVMOD(batch, taps);
  const index_t first = DIVMOD(batch, runs) * run_length;
  const index_t group = DIVMOD(batch, groups);
  LOCATE_TAP(group, tap, place);
  T by_y = 0, by_x = 0, by_mask = 0;
  for (index_t channel = first; channel < min(first + run_length, group_channels); channel++) {
    const index_t plane = (batch * groups.value + group) * group_channels + channel;
  {% if action == "sample" %}
    STORE(columns, COLUMN_AT, strength * SAMPLE);
  {% elif action == "offsets" %}
    const T grad = LOAD(columns, COLUMN_AT);
    by_y += grad * ((1 - across) * (PIXEL(2) - PIXEL(0)) + across * (PIXEL(3) - PIXEL(1)));
    by_x += grad * ((1 - down) * (PIXEL(1) - PIXEL(0)) + down * (PIXEL(3) - PIXEL(2)));
    by_mask += grad * SAMPLE;
  {% else %}
    const T value = strength * LOAD(columns, COLUMN_AT);
    UNROLL for (int corner = 0; corner < 4; corner++) {
      const T b = WEIGHT(corner) * value;
      if (HAS(corner) && b != 0) {
        {{ atomic_sum("image + PIXEL_AT(corner)", "float") }}
      }
    }
  {% endif %}
  }
  {% if action == "offsets" %}
  STORE(grad_offsets, offset_at, strength * by_y);
  STORE(grad_offsets, offset_at + places.value, strength * by_x);
  {% if masks %}
  STORE(grad_masks, mask_at, by_mask);
  {% endif %}
  {% endif %}
{% endcall %}
{% endif %}
