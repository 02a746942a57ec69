{# Forward, or the input's gradient. Channels-last, a work-group takes one block of channels and turns its filters
   so that channels are innermost there too. #}
{% import "conv/solvers/window_tile.cl" as tile with context %}
{% set taps = filter[0] * filter[1] * slices %}
{% set lanes = block // width if channels_last else 1 %}
{{ tile.declarations() }}
{% if channels_last %}
#define WEIGHT(tap) filters[tap][lane]
{% else %}
#define WEIGHT(tap) LOAD(weight, channel * {{ taps }} + (tap))
{% endif %}

{% macro store(is_whole) %}
  UNROLL for (int row = 0; row < {{ Y.size }}; row++) {
    {% if not is_whole %}
    if (!HAS_ROW(target, row)) continue;
    {% endif %}
    {% if X.lanes == 1 %}
    UNROLL for (int column = 0; column < {{ X.size }}; column++) {
      {% if not is_whole %}
      if (!HAS_COLUMN(target, column)) continue;
      {% endif %}
      STOREN({{ width }}, target, AT(target, row, column), sums[row][column]);
    }
    {% else %}
    target_stored line[{{ 8 * X.size }}];
    UNROLL for (int column = 0; column < {{ X.size }}; column++) {
      const VECTOR(target_stored, 8) bits = ENCODE(8, target)(sums[row][column]);
      {% for lane in range(8) %}
      line[{{ lane * X.size }} + column] = bits.s{{ lane }};
      {% endfor %}
    }
    __global target_stored* const to = target + AT(target, row, 0);
    {% if is_whole %}
    UNROLL for (int i = 0; i < {{ 8 * X.size }}; i += 8) {
      WRITE(8, target_stored, to + i, (VECTOR(target_stored, 8))(
          line[i], line[i + 1], line[i + 2], line[i + 3], line[i + 4], line[i + 5], line[i + 6], line[i + 7]));
    }
    {% else %}
    UNROLL for (int i = 0; i < {{ 8 * X.size }}; i++) {
      if (HAS_COLUMN(target, i)) to[i] = line[i];
    }
    {% endif %}
    {% endif %}
  }
{% endmacro %}

{% call kernel() %}
  const index_t work_group = first_work_group + get_group_id(0);
  {% if channels_last %}
  __local V filters[{{ taps }}][{{ lanes + 1 }}];
  const index_t blocks = (channels.value + {{ block - 1 }}) / {{ block }};
  const index_t first_channel = work_group % blocks * {{ block }};
  const index_t first_tile = work_group / blocks * {{ tiles_in_group }};
  const int filled = min((index_t){{ block }}, channels.value - first_channel) * {{ taps }};
  for (int i = get_local_id(0); i < filled; i += {{ local_size[0] }}) {
    ((__local S*)filters[i % {{ taps }}])[i / {{ taps }}] = LOAD(weight, first_channel * {{ taps }} + i);
  }
  {{ "BARRIER();" if device.is_gpu }}
  {% else %}
  const index_t first_tile = work_group * {{ tiles_in_group }};
  {% endif %}

  for (int slot = get_local_id(0); slot < {{ tiles_in_group * lanes }}; slot += {{ local_size[0] }}) {
    index_t rest = first_tile + slot / {{ lanes }};
    if (rest >= tiles) break;
    {% if channels_last %}
    const int lane = slot % {{ lanes }};
    const index_t channel = first_channel + lane * {{ width }};
    if (channel >= channels.value) continue;
    {% endif %}
    PLACE_TILE(rest);
    {% if not channels_last %}
    const index_t channel = DIVMOD(rest, channels);
    {% endif %}
    const index_t target_first = FIRST_OF_CHANNEL(target, rest);
    V start = 0;
    {% if bias and channels_last %}
    UNROLL for (int i = 0; i < {{ width }}; i++) LANE(S, start, i) = LOAD(bias, channel + i);
    {% elif bias %}
    start = LOAD(bias, channel);
    {% endif %}
    V sums[{{ Y.size }}][{{ X.size }}];
    UNROLL for (int i = 0; i < {{ Y.size * X.size }}; i++) sums[i / {{ X.size }}][i % {{ X.size }}] = start;

    {% if is_volume %}
    _Pragma("nounroll") for (int slice_tap = 0; slice_tap < {{ slices }}; slice_tap++) {
      {{ tile.find_slice(is_backward) }}
    {% else %}
    {
      const int slice_tap = 0;
    {% endif %}
      const index_t source_first = FIRST_OF_CHANNEL(source, rest);
      {% call(row, column, tap) tile.products() %}
      sums[{{ row }}][{{ column }}] += value * WEIGHT(slice_tap * {{ taps // slices }} + {{ tap }});
      {% endcall %}
    }

    // Two paths also keep a compiler from sinking each sum into its own store's branch, as one long chain.
    if (target_y >= 0 && target_y + {{ Y.size }} <= target_sizes[0] &&
        target_x >= 0 && target_x + {{ X.size * X.lanes }} <= target_sizes[1]) {
      {{ store(is_whole=true) }}
    } else {
      {{ store(is_whole=false) }}
    }
  }
{% endcall %}
