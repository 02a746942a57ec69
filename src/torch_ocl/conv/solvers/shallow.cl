{# A work-group takes a run of pixels and a block of one group's filters. `window` is a filter's sizes. #}
{% set rank, items = window | length - 1, local_size[0] %}
#define DEPTH ({{ window | join(" * ") }})
#define VECTORS ((DEPTH + 3) / 4)
#define PIXELS {{ pixels_for_each }}

{% call kernel() %}
  __local float4 taps[{{ most_filters }}][VECTORS];
  __local float starts[{{ most_filters }}];
  const int item = get_local_id(0);
  index_t run = first_work_group + get_group_id(0);
  const index_t in_group = DIVMOD(run, blocks) * block;
  const index_t group = DIVMOD(run, groups);
  const index_t first_filter = group * filters + in_group;
  const int present = MIN(block, filters - in_group);
  for (int i = item; i < present * DEPTH; i += {{ items }}) {
    ((__local float*)taps[i / DEPTH])[i % DEPTH] = LOAD(weight, first_filter * DEPTH + i);
  }
  for (int i = item; i < present; i += {{ items }}) starts[i] = {{ "LOAD(bias, first_filter + i)" if bias else 0 }};

  float values[PIXELS][DEPTH];
  index_t places[PIXELS];
  UNROLL for (int own = 0; own < PIXELS; own++) {
    const index_t pixel = MIN((run * PIXELS + own) * {{ items }} + item, pixels - 1);
    index_t image = pixel;
    {% for axis in range(rank) | reverse %}
    const index_t corner{{ axis }} = DIVMOD(image, output_sizes[{{ axis }}]) * stride[{{ axis }}] - padding[{{ axis }}];
    {% endfor %}
    places[own] = pixel + (image * (groups.value * filters - 1) + first_filter) * plane;
    UNROLL for (int term = 0; term < DEPTH; term++) {
      int rest = term;
      index_t offset = image * input_strides[0], position;
      bool is_inside = true;
      {% for axis in range(rank) | reverse %}
      position = corner{{ axis }} + rest % {{ window[axis + 1] }} * dilation[{{ axis }}];
      is_inside &= (position >= 0) & (position < input_sizes[{{ axis }}]);
      offset += position{{ " * input_strides[%d]" % (axis + 2) if not loop.first }};
      rest /= {{ window[axis + 1] }};
      {% endfor %}
      values[own][term] = is_inside ? LOAD(input, offset + (group * {{ window[0] }} + rest) * input_strides[1]) : 0;
    }
  }
  BARRIER();

  for (int filter = 0; filter < present; filter++) {
    float sums[PIXELS];
    UNROLL for (int own = 0; own < PIXELS; own++) sums[own] = starts[filter];
    UNROLL for (int vector = 0; vector < VECTORS; vector++) {
      const float4 four = taps[filter][vector];
      {% for lane in range(4) %}
      UNROLL for (int own = 0; own < PIXELS; own++) {
        const int term = 4 * vector + {{ lane }};
        if (term < DEPTH) sums[own] += values[own][MIN(term, DEPTH - 1)] * four.s{{ lane }};
      }
      {% endfor %}
    }
    UNROLL for (int own = 0; own < PIXELS; own++) {
      if ((run * PIXELS + own) * {{ items }} + item < pixels) STORE(output, places[own] + filter * plane, sums[own]);
    }
  }
{% endcall %}
