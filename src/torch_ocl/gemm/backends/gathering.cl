{# Fills wgmma.cl's stages from operands of any layout, through registers, and splits fp32 on the way.
   gathering.py says which elements each loader takes. A step's loads are in flight while the step before is staged. #}
{% from "gemm/loaders/matrix.cl" import locate, locate_batch, exists, offset %}
{% from "gemm/backends/nvidia_instructions.cl" import declare_load %}
{% set operands = ((A, A_SHARE), (B, B_SHARE)) %}

{% macro declare() %}
{% for M, share in operands %}
{{ declare_load(M.name, share.width * (4 if SPLITS else 2)) }}
{% endfor %}

{% raw %}
INLINE void stage2(const uint address, const uint* words) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(address), "r"(words[0]), "r"(words[1]) : "memory");
}

INLINE void stage4(const uint address, const uint* words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :: "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}
{% endraw %}

{% if SPLITS %}
// What a plane takes of what is left. planes.cl gives the reasons.
INLINE float careful_piece(const float left, const int plane) {
  const bool is_finite = fabs(left) < INFINITY;
  if (plane > 0) return is_finite || plane == {{ PLANES - 1 }} ? left : 0.0f;
  return is_finite ? fmin(fmax(left, -0x1.fep127f), 0x1.fep127f) : {{ "copysign(1.0f, left)" if PLANES > 1 else "left" }};
}

// Takes a plane's bf16 pieces out of two values.
INLINE uint take_pieces(uint* pair, const int plane, const bool is_careful) {
  const float low = as_float(pair[0]), high = as_float(pair[1]);
  uint pieces;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pieces)
      : "f"(is_careful ? careful_piece(high, plane) : high), "f"(is_careful ? careful_piece(low, plane) : low));
  pair[0] = as_uint(low - as_float(pieces << 16));
  pair[1] = as_uint(high - as_float(pieces & 0xffff0000u));
  return pieces;
}
{% endif %}
{% endmacro %}

{% macro prepare() %}
  {% for M, share in operands %}
  const int {{ M.name }}_inner = loader % {{ share.across }} * {{ share.width }};
  const int {{ M.name }}_outer = loader / {{ share.across }} * {{ share.run // share.width }};
  const int {{ M.name }}_row = {{ M.name }}_{{ "inner" if share.along_rows else "outer" }};
  const int {{ M.name }}_k = {{ M.name }}_{{ "outer" if share.along_rows else "inner" }};
  uint {{ M.name }}_held[{{ share.inner | length }}][{{ share.outer | length * share.words }}];
  {% endfor %}
{% endmacro %}

{# A row past the end repeats the last, which spares each load a check. Its results are never stored. #}
{% macro locate_rows() %}
  {% for M, share in operands %}
  {% set last = "%s_rows - %d" % (M.name, share.width if share.along_rows else 1) %}
  {{ locate_batch(M, "matrix") }}
  place_t {{ M.name }}_places[{{ share.rows | length }}];
  {% for row in share.rows %}
  {{ locate("%s_places[%d]" % (M.name, loop.index0), M, "rows", "min(%s_first + %s_row + %d, %s)" % (M.name, M.name, row, last)) }}
  {{ M.name }}_places[{{ loop.index0 }}].exists = true;
  {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro fetch(M, share, step) %}
  {% for k in share.ks %}
  {
    const int j = {{ loop.index0 }};
    place_t k;
    {{ locate("k", M, "columns", "%s * %d + %s_k + %d" % (step, TILE_K, M.name, k)) }}
    UNROLL for (int i = 0; i < {{ share.rows | length }}; i++) {
      uint* const words = &{{ M.name }}_held{{ ("[i][j * %d]" if share.along_rows else "[j][i * %d]") % share.words }};
      {{ M.name }}_load(words, {{ M.name }} + {{ offset(M, M.name ~ "_places[i]", "k") }}, {{ exists(M, M.name ~ "_places[i]", "k") }});
    }
  }
  {% endfor %}
{% endmacro %}

{% macro stage_run(M, share, held, shift, is_careful) %}
  UNROLL for (int plane = 0; plane < {{ PLANES }}; plane++) {
    uint* const held = {{ held }};
    uint pairs[{{ share.run // 2 }}];
    UNROLL for (int i = 0; i < {{ share.run // 2 }}; i++) {
      {% if SPLITS %}
      pairs[i] = take_pieces(held + 2 * i, plane, {{ is_careful | int }});
      {% else %}
      pairs[i] = {{ "held[2 * i] + (held[2 * i + 1] << 16)" if share.width == 1 else "held[i]" }};
      {% endif %}
    }
    stage{{ share.run // 2 }}(target + {{ M.name }}_PLANE(plane) + {{ shift }}, pairs);
  }
{% endmacro %}

{% macro stage(M, share, address) %}
{% set each_inner = share.outer | length * share.words %}
{% set each_held = "%s_held[i / %d][i %% %d]" % (M.name, each_inner, each_inner) %}
{% set count = share.inner | length * each_inner %}
  {
    const uint target = {{ address }} + {{ M.name }}_BYTE({{ M.name }}_row, {{ M.name }}_k);
    {% if SPLITS %}
    float sizes[4] = {0};
    UNROLL for (int i = 0; i < {{ count }}; i++) sizes[i % 4] += fabs(as_float({{ each_held }}));
    if (!(sizes[0] + sizes[1] + (sizes[2] + sizes[3]) < 0x1p127f)) {
      // Rare, so it is a loop over memory: unrolled, it would slow every build.
      volatile uint kept[{{ count }}];
      const int shifts[] = { {{ share.runs | map("last") | join(", ") }} };
      UNROLL for (int i = 0; i < {{ count }}; i++) kept[i] = {{ each_held }};
      _Pragma("unroll 1") for (int run = 0; run < {{ share.runs | length }}; run++) {
        uint values[{{ share.run }}];
        UNROLL for (int i = 0; i < {{ share.run }}; i++) values[i] = kept[run * {{ share.run }} + i];
        {{ stage_run(M, share, "values", "shifts[run]", true) }}
      }
    } else
    {% endif %}
    {
      {% for inner, first, shift in share.runs %}
      {{ stage_run(M, share, "&%s_held[%d][%d]" % (M.name, inner, first * share.words), shift, false) }}
      {% endfor %}
    }
  }
{% endmacro %}
