{# Forward, or the input's gradient. A work-group takes one block of a group's target channels. It brings their
   filters into local memory a few source channels at a time, with the block innermost. #}
{% import "conv/solvers/window_tile.cl" as tile with context %}
{% set taps, items = filter[0] * filter[1], local_size[0] %}
{% set lanes = 8 if target_block > 4 else 4 %}
{% set chunk = [1, 256 // taps] | max %}
{{ tile.declarations() }}

{% call kernel() %}
  __local float{{ lanes }} filters[{{ chunk }}][{{ taps }}];
  index_t rest = first_work_group + get_group_id(0);
  const index_t first_target = DIVMOD(rest, target_blocks) * {{ target_block }};
  const index_t group = DIVMOD(rest, groups);
  const index_t number = rest * {{ items }} + get_local_id(0);
  index_t image = MIN(number, tiles - 1);
  PLACE_TILE(image);

  float{{ lanes }} sums[{{ Y.size }}][{{ X.size }}], start = 0;
  {% for lane in range(target_block) if bias %}
  start.s{{ lane }} = LOAD(bias, group * targets + MIN(first_target + {{ lane }}, targets - 1));
  {% endfor %}
  UNROLL for (int i = 0; i < {{ Y.size * X.size }}; i++) sums[i / {{ X.size }}][i % {{ X.size }}] = start;

  for (index_t first_source = 0; first_source < sources; first_source += {{ chunk }}) {
    const int present = MIN(sources - first_source, {{ chunk }});
    BARRIER();
    for (int i = get_local_id(0); i < present * {{ taps * lanes }}; i += {{ items }}) {
      const index_t from = first_source + i / {{ taps * lanes }}, to = MIN(first_target + i % {{ lanes }}, targets - 1);
      const index_t filter = group * sources * targets * {{ taps }} + from * weight_steps[0] + to * weight_steps[1];
      ((__local float*)filters)[i] = LOAD(weight, filter + i / {{ lanes }} % {{ taps }});
    }
    BARRIER();
    _Pragma("nounroll") for (int channel = 0; channel < present; channel++) {
      const index_t source_first =
          FIRST_PIXEL(source, (image * groups.value + group) * sources + first_source + channel);
      {% call(row, column, tap) tile.products() %}
      sums[{{ row }}][{{ column }}] += value * filters[channel][{{ tap }}];
      {% endcall %}
    }
  }

  {% for lane in range(target_block) %}
  if (number < tiles && first_target + {{ lane }} < targets) {
    const index_t target_first =
        FIRST_PIXEL(target, (image * groups.value + group) * targets + first_target + {{ lane }});
    UNROLL for (int row = 0; row < {{ Y.size }}; row++) UNROLL for (int column = 0; column < {{ X.size }}; column++) {
      if (HAS_ROW(target, row) & HAS_COLUMN(target, column)) {
        STORE(target, AT(target, row, column), sums[row][column].s{{ lane }});
      }
    }
  }
  {% endfor %}
{% endcall %}
