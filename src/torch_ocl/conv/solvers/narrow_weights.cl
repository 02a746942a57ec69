{# The weight's gradient. A work-group sums one split of the tiles, for a block of filters and a block of their
   channels. A block that overhangs its group reads the last channel again, and drops those sums. #}
{% import "conv/solvers/window_tile.cl" as tile with context %}
{% set taps, items = filter[0] * filter[1], local_size[0] %}
{% set count = target_block * source_block * taps %}
{{ tile.declarations() }}

{% call kernel() %}
  const int item = get_local_id(0);
  index_t split = first_work_group + get_group_id(0);
  const index_t first_source = DIVMOD(split, source_blocks) * {{ source_block }};
  const index_t first_target = DIVMOD(split, target_blocks) * {{ target_block }};
  const index_t group = DIVMOD(split, groups);
  const index_t end = MIN(tiles, (split + 1) * tiles_in_split);
  S own[{{ count }}];
  UNROLL for (int i = 0; i < {{ count }}; i++) own[i] = 0;

  for (index_t number = split * tiles_in_split + item; number < end; number += {{ items }}) {
    index_t image = number;
    PLACE_TILE(image);
    S gradients[{{ target_block }}][{{ Y.size }}][{{ X.size }}];
    UNROLL for (int to = 0; to < {{ target_block }}; to++) {
      const index_t target_first =
          FIRST_PIXEL(target, (image * groups.value + group) * targets + MIN(first_target + to, targets - 1));
      UNROLL for (int row = 0; row < {{ Y.size }}; row++) UNROLL for (int column = 0; column < {{ X.size }}; column++) {
        gradients[to][row][column] = VALUE_OR_ZERO(target, row, column);
      }
    }
    UNROLL for (int from = 0; from < {{ source_block }}; from++) {
      const index_t source_first =
          FIRST_PIXEL(source, (image * groups.value + group) * sources + MIN(first_source + from, sources - 1));
      {% call(row, column, tap) tile.products() %}
      UNROLL for (int to = 0; to < {{ target_block }}; to++) {
        own[(to * {{ source_block }} + from) * {{ taps }} + {{ tap }}] +=
            value * gradients[to][{{ row }}][{{ column }}];
      }
      {% endcall %}
    }
  }

  {% call tile.add_across_items(count, lanes=1) %}
  const index_t to = first_target + index / {{ source_block * taps }};
  const index_t from = first_source + index / {{ taps }} % {{ source_block }};
  const index_t filter = ((split * groups.value + group) * targets + to) * sources + from;
  if (to < targets && from < sources) STORE(sums, filter * {{ taps }} + index % {{ taps }}, total);
  {% endcall %}
{% endcall %}
