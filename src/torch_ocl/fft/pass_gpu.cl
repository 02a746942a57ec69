{# A work-group transforms `share` lines in a tile of local memory, one after another in it. The stages decimate in
   frequency and in place, and a work-item holds one butterfly at a time:

     global memory ──► first stage ──► tile ──► ... ──► tile, digits reversed ──► last stage ──► global memory

   At either end, neighbouring work-items go along a line or across the lines, whichever is adjacent in memory.
   With `fixed` radices, which are powers of two, every stage is written out with constants. #}
{% import "fft/ends.cl" as ends with context %}
{{ ends.functions() }}

// Spreads any 16 elements that lie a power of two apart over all the banks.
#define SWIZZLE(at) ((at) ^ (((at) >> 4 ^ (at) >> 8) & 15))
{% if fixed %}
#define TILE(start, offset) tile[SWIZZLE(start) ^ SWIZZLE(offset)]  // the two share no bit
#define OVER(n, divisor, multiplier) ((int)((uint)(n) / (uint)(divisor)))
{% else %}
#define TILE(start, offset) tile[SWIZZLE((start) + (offset))]
#define OVER(n, divisor, multiplier) ((int)mul_hi((uint)(n) << 8, (uint)(multiplier)))  // both are at most 4096
{% endif %}
#define MULTIPLIER(divisor) (((1u << 24) + (uint)(divisor) - 1) / (uint)(divisor))

{# Declares `place`: the first `count` digits of `frequency`, reversed. #}
{% macro reverse(place, frequency, count) %}
  int {{ place }} = 0;
  {
    int rest = {{ frequency }};
    {% for digit in range(fixed | length or radices.length) %}
    if ({{ digit }} < {{ count }}) {
      const int base = {% if fixed %}{{ fixed[digit] }}{% else %}radices[{{ digit }}]{% endif %};
      const int higher = OVER(rest, base, multipliers[{{ digit }}]);
      {{ place }} = ({{ place }} - higher) * base + rest;
      rest = higher;
    }
    {% endfor %}
  }
{% endmacro %}

{# The stage number `stage`, of `radix` butterflies in `blocks` blocks of each line, with up to `slots` elements. #}
{% macro butterflies_of_stage(slots) %}
  const bool is_first = stage == 0, is_last = stage == stages - 1;
  const bool leaves = is_last && {{ "false" if writes == "folded" else "true" }};
  const bool is_across = is_first ? reads_across : leaves && writes_across;
  const int in_line = (uint)length / radix, gap = (uint)in_line / blocks;
  const uint line_multiplier = MULTIPLIER(in_line), gap_multiplier = MULTIPLIER(gap);
  for (int task = get_local_id(0); task < share.value * in_line; task += {{ local_size[0] }}) {
    const int row = is_across ? DIVIDE(task, share) : OVER(task, in_line, line_multiplier);
    const int line = is_across ? task - row * share.value : row;
    const int butterfly = is_across ? row : task - row * in_line;
    if (first + line >= lines) continue;
    const int block = OVER(butterfly, gap, gap_multiplier), j = butterfly - block * gap;
    int start = line * length + block * gap * radix + j;

    {% for n in range(slots) %}
    C v{{ n }} = 0;
    {% endfor %}
    if (leaves) {
      {{ reverse("place", "butterfly", "stages - 1") }}
      start = line * length + place * radix;
    }
    if (is_first) {
      {{ ends.locate("first + line") }}
      {% for n in range(slots) %}
      if ({{ n }} < radix) {{ ends.read("v" ~ n, "j + gap * " ~ n) }}
      {% endfor %}
    } else {
      {% for n in range(slots) %}
      if ({{ n }} < radix) v{{ n }} = TILE(start, {{ n }} * gap);
      {% endfor %}
    }

    switch (radix) {
      {% for radix, _ in butterflies if radix <= slots %}
      case {{ radix }}:
        butterfly{{ radix }}({% for n in range(radix) %}&v{{ n }}{{ ", " if not loop.last }}{% endfor %});
        break;
      {% endfor %}
    }

    if (!is_last) {
      // The powers of two are computed, and the others are products of those.
      C w1, w2, w3, w4, w8, w12;
      {% for n in range(1, slots) %}
      if ({{ n }} < radix) {
        {% if n in (1, 2, 4, 8) %}
        w{{ n }} = root({{ n }} * j * blocks, length, line_step);
        {% elif n in (3, 12) %}
        w{{ n }} = multiply(w{{ n // 3 }}, w{{ n // 3 * 2 }});
        {% else %}
        const C w{{ n }} = multiply(w{{ n % 4 }}, w{{ n // 4 * 4 }});
        {% endif %}
        v{{ n }} = multiply(v{{ n }}, w{{ n }});
      {% endfor %}
      {{ "}" * (slots - 1) }}
    }

    if (!leaves) {
      {% for n in range(slots) %}
      if ({{ n }} < radix) TILE(start, {{ n }} * gap) = v{{ n }};
      {% endfor %}
    }
    {% if writes != "folded" %}
    if (leaves) {
      {{ ends.locate("first + line") }}
      {% for n in range(slots) %}
      if ({{ n }} < radix) {{ ends.write("v" ~ n, "butterfly + in_line * " ~ n) }}
      {% endfor %}
    }
    {% endif %}
  }
{% endmacro %}

{% call kernel() %}
  __local C tile[{{ tile }}];
  const index_t first = (index_t)get_group_id(0) * share.value;
  {% if fixed %}
  const int length = {{ fixed | join(" * ") }}, stages = {{ fixed | length }};
  {% for radix in fixed %}
  {
    const int stage = {{ loop.index0 }}, radix = {{ radix }}, blocks = {{ ((1,) + fixed[:loop.index0]) | join(" * ") }};
    {{ butterflies_of_stage(radix) }}
  }
  {{ "BARRIER();" if not loop.last or writes == "folded" }}
  {% endfor %}
  {% else %}
  for (int stage = 0, blocks = 1;;) {
    int radix = radices[0];
    {% for later in range(1, radices.length) %}
    if (stage == {{ later }}) radix = radices[{{ later }}];
    {% endfor %}
    {{ butterflies_of_stage(butterflies[-1][0]) }}
    BARRIER();
    blocks *= radix;
    if (++stage == stages) break;
  }
  {% endif %}

  {% if writes == "folded" %}
  const int pairs = length / 2 + 1;
  const uint pairs_multiplier = MULTIPLIER(pairs);
  for (int task = get_local_id(0); task < share.value * pairs; task += {{ local_size[0] }}) {
    const int line = OVER(task, pairs, pairs_multiplier), frequency = task - line * pairs;
    if (first + line >= lines) break;
    {{ ends.locate("first + line") }}
    {{ reverse("place", "frequency", "stages") }}
    {{ reverse("mirror", "frequency ? length - frequency : 0", "stages") }}
    const C twiddle = root(frequency, 2 * length, fold_step);
    {{ ends.unfold("TILE(line * length, place)", "TILE(line * length, mirror)", "frequency", "twiddle") }}
  }
  {% endif %}
{% endcall %}
