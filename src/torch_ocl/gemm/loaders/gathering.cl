{# Fills wgmma.cl's stages from operands of any layout, through registers, and splits fp32 on the way.
   gathering.py says which elements each loader takes. A step's loads are in flight while the step before is staged. #}
{% set operands = ((A, A_SHARE), (B, B_SHARE)) %}

{% macro declare() %}
{% if SPLITS %}
// What a plane takes of what is left. planes.cl gives the reasons.
INLINE float careful_piece(const float left, const int plane) {
  const bool is_finite = fabs(left) < INFINITY;
  if (plane > 0) return is_finite || plane == PLANES - 1 ? left : 0.0f;
  return is_finite ? fmin(fmax(left, -0x1.fep127f), 0x1.fep127f) : PLANES > 1 ? copysign(1.0f, left) : left;
}

// Takes a plane's bf16 pieces out of two values.
INLINE uint take_pieces(uint* pair, const int plane, const bool is_careful) {
  const float low = as_float(pair[0]), high = as_float(pair[1]);
  const uint pieces = round_pair(is_careful ? (float2)(careful_piece(low, plane), careful_piece(high, plane))
                                            : (float2)(low, high));
  pair[0] = as_uint(low - as_float(pieces << 16));
  pair[1] = as_uint(high - as_float(pieces & 0xffff0000u));
  return pieces;
}
{% endif %}

{% for x, share in operands %}
{% set inner, words = share.inner | length, share.outer | length * share.words %}
typedef uint {{ x }}_loaded_t[{{ inner }}][{{ words }}];

INLINE void {{ x }}_stage_run(const local_t target, uint* run, const bool is_careful) {
  UNROLL for (int plane = 0; plane < PLANES; plane++) {
    uint pairs[{{ share.run // 2 }}];
    UNROLL for (int i = 0; i < {{ share.run // 2 }}; i++) {
      {% if SPLITS %}
      pairs[i] = take_pieces(run + 2 * i, plane, is_careful);
      {% else %}
      pairs[i] = {{ "run[2 * i] + (run[2 * i + 1] << 16)" if share.width == 1 else "run[i]" }};
      {% endif %}
    }
    store_local_{{ share.run // 2 }}(target + {{ x }}_PLANE(plane), pairs);
  }
}

INLINE void {{ x }}_stage(const local_t target, {{ x }}_loaded_t loaded) {
  {% if SPLITS %}
  float sizes[4] = {0};
  UNROLL for (int i = 0; i < {{ inner * words }}; i++) {
    sizes[i % 4] += fabs(as_float(loaded[i / {{ words }}][i % {{ words }}]));
  }
  if (!(sizes[0] + sizes[1] + (sizes[2] + sizes[3]) < 0x1p127f)) {
    // Rare, so it is a loop over memory: unrolled, it would slow every build.
    volatile uint kept[{{ inner * words }}];
    const int shifts[] = { {{ share.runs | map("last") | join(", ") }} };
    UNROLL for (int i = 0; i < {{ inner * words }}; i++) kept[i] = loaded[i / {{ words }}][i % {{ words }}];
    _Pragma("unroll 1") for (int run = 0; run < {{ share.runs | length }}; run++) {
      uint values[{{ share.run }}];
      UNROLL for (int i = 0; i < {{ share.run }}; i++) values[i] = kept[run * {{ share.run }} + i];
      {{ x }}_stage_run(target + shifts[run], values, true);
    }
    return;
  }
  {% endif %}
  {% for inner, first, shift in share.runs %}
  {{ x }}_stage_run(target + {{ shift }}, &loaded[{{ inner }}][{{ first * share.words }}], false);
  {% endfor %}
}
{% endfor %}
{% endmacro %}

{% macro prepare() %}
  {% for x, share in operands %}
  const int {{ x }}_inner = loader % {{ share.across }} * {{ share.width }};
  const int {{ x }}_outer = loader / {{ share.across }} * {{ share.run // share.width }};
  const int {{ x }}_row = {{ x }}_{{ "inner" if share.along_rows else "outer" }};
  const int {{ x }}_k = {{ x }}_{{ "outer" if share.along_rows else "inner" }};
  {{ x }}_loaded_t {{ x }}_loaded;
  {% endfor %}
{% endmacro %}

{# A row past the end repeats the last, which spares each load a check. Its results are never stored. #}
{% macro locate_rows() %}
  {% for x, share in operands %}
  LOCATE_MATRIX({{ x }}, matrix);
  place_t {{ x }}_places[{{ share.rows | length }}];
  const index_t {{ x }}_last = {{ x }}_rows - {{ share.width if share.along_rows else 1 }};
  {% for row in share.rows %}
  LOCATE_ROW({{ x }}, {{ x }}_places[{{ loop.index0 }}], min({{ x }}_first + {{ x }}_row + {{ row }}, {{ x }}_last));
  {{ x }}_places[{{ loop.index0 }}].exists = true;
  {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro fetch(x, share) %}
  {% for k in share.ks %}
  {
    place_t k;
    LOCATE_COLUMN({{ x }}, k, step * TILE_K + {{ x }}_k + {{ k }});
    UNROLL for (int i = 0; i < {{ share.rows | length }}; i++) {
      {% if share.along_rows %}
      uint* const words = &{{ x }}_loaded[i][{{ loop.index0 * share.words }}];
      {% else %}
      uint* const words = &{{ x }}_loaded[{{ loop.index0 }}][i * {{ share.words }}];
      {% endif %}
      load_{{ share.width * (4 if SPLITS else 2) }}_bytes(
          words, {{ x }} + OFFSET({{ x }}, {{ x }}_places[i], k), EXISTS({{ x }}, {{ x }}_places[i], k));
    }
  }
  {% endfor %}
{% endmacro %}
