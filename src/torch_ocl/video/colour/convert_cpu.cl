{# A work-item makes a band of rows, converting 16 source pixels at a time as two halves of 8. Where pairs of pixels
   share chroma, the halves are the even and the odd pixels, so its arithmetic is done once and nothing is shuffled.

   To resample a row, it filters down into three lines of its own, and then across with dot products:

       row_taps x 16 source pixels  ->  lines[3][line_length]  ->  columns outputs

   Colours are clamped before they are filtered, as if the whole frame had been converted first. #}
{% set channels = ("red", "green", "blue") %}
{% set bits = 8 if samples.dtype.stored == "uchar" else 16 %}
{% set straight_to_bytes = out.dtype.stored == "uchar" and not resamples %}

// PoCL's clamp() and convert_*() do not become single instructions; comparisons and lane-wise casts do.
#define AT_LEAST(value, least) ((value) > (least) ? (value) : (least))
#define AT_MOST(value, most) ((value) < (most) ? (value) : (most))
#define CAST8(type, v) (type##8)(v.s0, v.s1, v.s2, v.s3, v.s4, v.s5, v.s6, v.s7)
{% if halved %}
#define REJOIN(type, a, b) \
  (type##16)({% for i in range(8) %}a.s{{ i }}, b.s{{ i }}{{ ", " if not loop.last }}{% endfor %})
{% else %}
#define REJOIN(type, a, b) (type##16)(a, b)
{% endif %}

{# Declares the even and the odd ones of 16 samples. #}
{% macro split(even, odd, row, x) %}
  {% set pair = "ushort" if bits == 8 else "uint" %}
  const {{ pair }}8 {{ even }}_stored = READ(8, {{ pair }}, samples + {{ row }} + {{ x }});
  const uint8 {{ even }}_pairs = CAST8(uint, {{ even }}_stored);
  const int8 {{ even }} = as_int8({{ even }}_pairs & {{ 2 ** bits - 1 }}u);
  const int8 {{ odd }} = as_int8({{ even }}_pairs >> {{ bits }});
{% endmacro %}

{# Declares red0, red1, green0 and so on for the 16 pixels from (y, x). Sample c of half h is `stored<c><h>`. #}
{% macro convert(y, x) %}
  {% for c in range(3) %}
  const index_t row{{ c }} = origins[{{ c }}] + (({{ y }}){{ " >> shift_y" if c }}) * pitches[{{ c }}];
  {% endfor %}
  {% if halved %}
  {{ split("stored00", "stored01", "row0", x) }}
  {% if arrangement == "semiplanar" %}
  {{ split("stored10", "stored20", "row1", x) }}
  {% else %}
  const VECTOR(samples_t, 8) stored10 = LOADN(8, samples, row1 + ({{ x }} >> 1));
  const VECTOR(samples_t, 8) stored20 = LOADN(8, samples, row2 + ({{ x }} >> 1));
  {% endif %}
  {% else %}
  {% for c in range(3) %}{% for half in (0, 1) %}
  {% if arrangement == "packed" %}
  const VECTOR(samples_t, 8) stored{{ c }}{{ half }} = (VECTOR(samples_t, 8))(
      LOADN(16, samples, row{{ c }} + 4 * {{ x }} + {{ 32 * half }}).s048c,
      LOADN(16, samples, row{{ c }} + 4 * {{ x }} + {{ 32 * half + 16 }}).s048c);
  {% else %}
  const VECTOR(samples_t, 8) stored{{ c }}{{ half }} = LOADN(8, samples, row{{ c }} + {{ x }} + {{ 8 * half }});
  {% endif %}
  {% endfor %}{% endfor %}
  {% endif %}
  {% for name in channels %}{% for half in (0, 1) %}
  {% set chroma = 0 if halved else half %}
  float8 {{ name }}{{ half }} = {{ name }}_of.y * CAST8(float, stored1{{ chroma }}) + {{ name }}_of.w;
  {{ name }}{{ half }} += {{ name }}_of.z * CAST8(float, stored2{{ chroma }});
  {{ name }}{{ half }} += {{ "red" if halved else name }}_of.x * CAST8(float, stored0{{ half }});
  {{ name }}{{ half }} = AT_LEAST({{ name }}{{ half }}, (float8)0.0f);
  {{ name }}{{ half }} = AT_MOST({{ name }}{{ half }}, (float8){{ "255.0f" if straight_to_bytes else "1.0f" }});
  {% endfor %}{% endfor %}
{% endmacro %}

{% macro resample_row() %}
    const index_t top = row_starts[row];
    for (index_t x = first_block; x < source_end; x += 16) {
      {% for name in channels %}
      float8 {{ name }}_sum0 = 0.0f, {{ name }}_sum1 = 0.0f;
      {% endfor %}
      for (index_t tap = 0; tap < row_taps; tap++) {
        {{ convert("top + tap", "x") }}
        const float weight = row_weights[row * row_taps + tap];
        {% for name in channels %}
        {{ name }}_sum0 += weight * {{ name }}0;
        {{ name }}_sum1 += weight * {{ name }}1;
        {% endfor %}
      }
      {% for name in channels %}
      STOREN(16, lines, {{ name }}_line + x, REJOIN(float, {{ name }}_sum0, {{ name }}_sum1));
      {% endfor %}
    }
    for (index_t column = 0; column < columns; column++) {
      const index_t start = column_starts[column];
      float8 red = 0.0f, green = 0.0f, blue = 0.0f;
      for (long tap = 0; tap < padded_taps; tap += 8) {
        const float8 weights = LOADN(8, column_weights, column * padded_taps + tap);
        {% for name in channels %}
        {{ name }} += weights * LOADN(8, lines, {{ name }}_line + start + tap);
        {% endfor %}
      }
      {% for name in channels %}
      out[out_row + column * column_stride + {{ loop.index0 }}] =
          total({{ name }}) * {{ name }}_scale + {{ name }}_bias;
      {% endfor %}
    }
{% endmacro %}

{% macro copy_row() %}
    for (index_t x = first_block; x < source_end; x += 16) {
      {{ convert("top + row", "x") }}
      const index_t at = out_row + (x - left) * column_stride;
      {% if straight_to_bytes %}
      {% for half in (0, 1) %}
      const int8 pixels{{ half }} =
          CAST8(int, red{{ half }}) | CAST8(int, green{{ half }}) << 8 | CAST8(int, blue{{ half }}) << 16;
      {% endfor %}
      const int16 pixels = REJOIN(int, pixels0, pixels1);
      // Each store of four pixels spills into the next two, which are written afterwards.
      if (column_stride == 3 && x >= left && x + 18 <= source_end) {
        {% for quarter in ("0123", "4567", "89ab", "cdef") %}
        STOREN(16, out, at + {{ 12 * loop.index0 }}, as_uchar16(pixels.s{{ quarter }}).s01245689acde0000);
        {% endfor %}
        continue;
      }
      {% else %}
      {% for name in channels %}
      const float16 {{ name }} = REJOIN(float, {{ name }}0, {{ name }}1) * {{ name }}_scale + {{ name }}_bias;
      {% endfor %}
      {% endif %}
      for (index_t lane = x < left; lane < AT_MOST(16, source_end - x); lane++) {
        {% for name in channels %}
        out[at + lane * column_stride + {{ loop.index0 }}] =
            {% if straight_to_bytes %}LANE(uchar, pixels, 4 * lane + {{ loop.index0 }})
            {%- else %}LANE(float, {{ name }}, lane){% endif %};
        {% endfor %}
      }
    }
{% endmacro %}

INLINE float total(const float8 parts) {
  const float4 four = parts.lo + parts.hi;
  const float2 two = four.lo + four.hi;
  return two.x + two.y;
}

{% call kernel() %}
  const index_t item = get_global_id(0);
  {% for name in channels %}
  const float {{ name }}_scale = colour[{{ 12 + loop.index0 }}], {{ name }}_bias = colour[{{ 15 + loop.index0 }}];
  const float4 {{ name }}_of = LOADN(4, colour, {{ 4 * loop.index0 }})
      {%- if straight_to_bytes %} * {{ name }}_scale + (float4)(0.0f, 0.0f, 0.0f, {{ name }}_bias){% endif %};
  {% if resamples %}
  const index_t {{ name }}_line = (3 * item + {{ loop.index0 }}) * line_length - first_block;
  // Taps are padded with zeros, which must not meet a stale NaN.
  STOREN(16, lines, {{ name }}_line + first_block + line_length - 16, (float16)0.0f);
  {% endif %}
  {% endfor %}
  for (index_t row = item * band; row < AT_MOST((item + 1) * band, rows); row++) {
    const index_t out_row = out_origin + row * row_stride;
{{ resample_row() if resamples else copy_row() }}
  }
{% endcall %}
