{# A work-group sums over the channels of one tile of results at a time, straight from the operands. With `doubts`, it
   computes the tiles listed there as plain sums. Otherwise it measures a sample of tiles, and counts the doubtful. #}
{% include "conv/solvers/winograd_tile.cl" %}
{% set items = local_size[0] %}

{% call kernel() %}
  const int lane = get_local_id(0);
  __local float4 shares[{{ items }}];
  const index_t last = {{ "MIN(end, tally[0])" if doubts else "end" }};
  for (index_t number = first + get_group_id(0); number < last; number += get_num_groups(0)) {
    {% if doubts %}
    PLACE_TILE(doubts[number]);
    {% else %}
    PLACE_TILE((index_t)((ulong)((uint)number * 0x9e3779b9u) * tiles >> 32));  // the golden ratio spreads them evenly
    {% endif %}
    float4 sums = 0;
    for (index_t from = lane; from < source_sizes[1]; from += {{ items }}) {
      float window[4][4], filter[3][3];
      READ_WINDOW(window, 4, source, from);
      UNROLL for (int tap = 0; tap < 9; tap++) {
        const int place = {{ "8 - tap" if is_turned else "tap" }};
        filter[tap / 3][tap % 3] = ELEMENT(weight, from, channel, place / 3, place % 3);
      }
      {% if doubts %}
      float4 sum = 0;
      UNROLL for (int y = 0; y < 3; y++) UNROLL for (int x = 0; x < 3; x++) {
        sum += filter[y][x] * (float4)(window[y][x], window[y][x + 1], window[y + 1][x], window[y + 1][x + 1]);
      }
      sums += sum;
      {% else %}
      const bool has_second_row = tile_y + 1 < target_sizes[2], has_second_column = tile_x + 1 < target_sizes[3];
      sums += measure_window(window, has_second_row, has_second_column) * measure_filter(filter);
      {% endif %}
    }
    BARRIER();
    shares[lane] = sums;
    BARRIER();
    if (lane < 16) {
      UNROLL for (int i = 16; i < {{ items }}; i += 16) sums += shares[lane + i];
      shares[lane] = sums;
    }
    BARRIER();
    if (lane == 0) {
      UNROLL for (int i = 1; i < 16; i++) sums += shares[i];
      {% if doubts %}
      {{ "sums += bias[channel];" if bias }}
      {% for i in range(4) %}
      if (IS_INSIDE(target, tile_y + {{ i // 2 }}, tile_x + {{ i % 2 }})) {
        ELEMENT(target, image, channel, tile_y + {{ i // 2 }}, tile_x + {{ i % 2 }}) = sums.s{{ i }};
      }
      {% endfor %}
      {% else %}
      if (!is_trusted(sums) && atomic_inc(tally + 1) == sample_limit) tally[0] = tally_limit + 1;
      {% endif %}
    }
  }
{% endcall %}
