{# The weight's gradient. A work-group sums one split of the tiles, for one block of channels and one
   slice of their filters. #}
{% import "conv/solvers/window_tile.cl" as tile with context %}
{% set taps = filter[0] * filter[1] %}
{% set lanes = block // width if channels_last else 1 %}
{% set items = local_size[0] %}
{{ tile.declarations() }}
#define SUM(lane, tap) (first_sum + (lane) * {{ slices * taps }} + (tap))

{% macro add_tile() %}
  index_t rest = number;
  PLACE_TILE(rest);
  {{ tile.find_slice() if is_volume }}
  const index_t source_first = FIRST_OF_CHANNEL(source, rest), target_first = FIRST_OF_CHANNEL(target, rest);
  {{ tile.read_window("gradients", "target", range(Y.size), range(X.size)) }}
  {% call(row, column, tap) tile.products() %}
  partial[{{ tap }}] += value * gradients[{{ row }}][{{ column }}];
  {% endcall %}
{% endmacro %}

{% call kernel() %}
  const index_t work_group = first_work_group + get_group_id(0);
  const int item = get_local_id(0);
  const index_t blocks = (channels.value + {{ block - 1 }}) / {{ block }};
  const index_t slice_tap = work_group % {{ slices }};
  const index_t first_channel = work_group / {{ slices }} % blocks * {{ block }};
  const index_t split = work_group / {{ slices }} / blocks;
  const index_t channel = first_channel + item % {{ lanes }} * {{ width }};
  const index_t end = channel < channels.value ? min(tiles, (split + 1) * tiles_in_split) : 0;
  const index_t first_sum = ((split * channels.value + channel) * {{ slices }} + slice_tap) * {{ taps }};
  V partial[{{ taps }}];

  {% if not device.is_gpu %}
  // Summing in stretches keeps a long sum accurate.
  V totals[{{ taps }}];
  UNROLL for (int tap = 0; tap < {{ taps }}; tap++) totals[tap] = 0;
  for (index_t stretch = split * tiles_in_split; stretch < end; stretch += 128) {
    UNROLL for (int tap = 0; tap < {{ taps }}; tap++) partial[tap] = 0;
    for (index_t number = stretch; number < min(end, stretch + 128); number++) {
      {{ add_tile() }}
    }
    UNROLL for (int tap = 0; tap < {{ taps }}; tap++) totals[tap] += partial[tap];
  }
  for (int tap = 0; tap < {{ taps }}; tap++) {
    {% if channels_last %}
    for (int i = 0; i < {{ width }}; i++) STORE(sums, SUM(i, tap), LANE(S, totals[tap], i));
    {% else %}
    S total = 0;
    for (int i = 0; i < {{ width }}; i++) total += LANE(S, totals[tap], i);
    STORE(sums, first_sum + tap, total);
    {% endif %}
  }
  {% else %}
  UNROLL for (int tap = 0; tap < {{ taps }}; tap++) partial[tap] = 0;
  for (index_t number = split * tiles_in_split + item / {{ lanes }}; number < end; number += {{ items // lanes }}) {
    {{ add_tile() }}
  }

  S own[{{ taps * width }}];
  {% for i in range(taps * width) %}
  own[{{ i }}] = partial[{{ i % taps }}]{{ ".s%d" % (i // taps) if width > 1 }};
  {% endfor %}
  {% call tile.add_across_items(taps * width, lanes) %}
  if (channel < channels.value) STORE(sums, SUM(index / {{ taps }}, index % {{ taps }}), total);
  {% endcall %}
  {% endif %}
{% endcall %}
