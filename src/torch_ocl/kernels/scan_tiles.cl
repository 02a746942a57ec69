{# A GPU's scan of a contiguous [outer, length, inner] tensor whose `inner` is small. The arguments are as in scan.cl.

   A work-group takes a tile at a time: several whole rows, or the next piece of one row's chunk. The tile passes
   through local memory, so that accesses are coalesced and yet each work-item gets HELD successive elements of a lane.

     work-items   [rows in the tile][members of a lane's team][inner]
     tile         [rows in the tile][members][HELD][inner], less what lies beyond a row's end #}
{% import "kernels/accumulator.cl" as state with context %}
{{ state.declare(compute | c_type) }}
{% set has_out, fields = out0 is defined, accumulator.fields %}
#define GROUP {{ local_size[0] }}
#define HELD {{ held }}
#define PADDED(slot) ((slot) + (uint)(slot) / MIN(GROUP, 32))
#define STAGED(tensor, slot) ((__local tensor##_stored*)stage)[PADDED(slot)]
// The work-item's coalesced run number `j` of `n` elements, in a form whose offsets are constants.
#define STAGED_RUN(tensor, j, n) ((__local tensor##_stored*)stage + PADDED(item * n) + PADDED(j * GROUP * n))
{% if is_one_lane %}
#define OWN(tensor, j) ((__local tensor##_stored*)stage + PADDED(own_slot))[PADDED(j)]
{% else %}
#define OWN(tensor, j) STAGED(tensor, own_slot + j * step)
{% endif %}
#define EACH_HELD(j) EACH(j, HELD) if (j < own)

{% macro stage_in(tensor) %}
  {% if widest <= 4 %}
  if (is_aligned && size % 4 == 0) {
    VECTOR({{ tensor }}_stored, 4) fours[HELD / 4];
    EACH(j, HELD / 4) {
      fours[j] = READ(4, {{ tensor }}_stored, {{ tensor }} + start + MIN((j * GROUP + item) * 4, size - 4));
    }
    EACH(j, HELD / 4) {
      {% for lane in range(4) %}
      STAGED_RUN({{ tensor }}, j, 4)[{{ lane }}] = fours[j].s{{ lane }};
      {% endfor %}
    }
  } else
  {% endif %}
  {
    {{ tensor }}_stored ones[HELD];
    EACH(j, HELD) ones[j] = j * GROUP < size - item ? ({{ tensor }} + start + item)[j * GROUP] : 0;
    EACH(j, HELD) *STAGED_RUN({{ tensor }}, j, 1) = ones[j];
  }
{% endmacro %}

{% macro stage_out(tensor) %}
  {% if widest <= 4 %}
  if (is_aligned && size % 4 == 0) {
    EACH(j, HELD / 4) {
      const int slot = (j * GROUP + item) * 4;
      __local const {{ tensor }}_stored* const run = STAGED_RUN({{ tensor }}, j, 4);
      const VECTOR({{ tensor }}_stored, 4) four = (VECTOR({{ tensor }}_stored, 4))(run[0], run[1], run[2], run[3]);
      if (slot < size) WRITE(4, {{ tensor }}_stored, {{ tensor }} + start + slot, four);
    }
  } else
  {% endif %}
  {
    EACH(j, HELD) {
      if (j * GROUP < size - item) ({{ tensor }} + start + item)[j * GROUP] = *STAGED_RUN({{ tensor }}, j, 1);
    }
  }
{% endmacro %}

{% macro hold(input) %}
  EACH(j, HELD) {
    held{{ input }}[j] = j < own ? DECODE(1, elements{{ input }})(OWN(elements{{ input }}, j)) : 0;
  }
{% endmacro %}

{# Adds the held element `j` to `a`, or starts `a` with it. #}
{% macro take(is_empty) %}
  const index_t position = first + member * HELD + j;
  {% for input in range(inputs) %}
  const {{ state.input_type(input) }} x{{ input }} = held{{ input }}[j];
  {% endfor %}
  const state_t element = { {{ accumulator.start | join(", ") }} };
  if (j == 0 && {{ is_empty }}) {{ assign("a", "element") }}
  else {{ state.merge("element") }}
{% endmacro %}

{% macro assign(target, source) -%}
{ {% for field in fields %}{{ target }}.{{ field.name }} = {{ source }}.{{ field.name }}; {% endfor %}}
{%- endmacro %}

{% macro shared(at) -%}
{ {% for field in fields %}shared_{{ field.name }}[{{ at }}], {% endfor %} }
{%- endmacro %}

{% macro share() %}
  {% for field in fields %}
  shared_{{ field.name }}[item] = a.{{ field.name }};
  {% endfor %}
{% endmacro %}

{% call kernel() %}
  __local {{ "ulong" if widest == 8 else "uint" }} stage[PADDED(GROUP * HELD)];
  {% for field in fields %}
  __local {{ field.dtype | c_type if field.dtype else "T" }} shared_{{ field.name }}[GROUP];
  {% endfor %}
  const int item = get_local_id(0);
  // The pass after the totals starts where that one ended, with what is still in the cache.
  index_t first_row = {{ "get_num_groups(0) - 1 - " if carries0 is defined }}get_group_id(0);
  {% if is_one_lane %}
  // As constants, these give each held element a fixed offset in the stage.
  const int step = 1, team = GROUP, row_in_tile = 0, lane = 0, member = item;
  {% else %}
  const int step = inner.value, team = members.value;
  index_t row_in_tile = item;
  const int lane = DIVMOD(row_in_tile, inner), member = DIVMOD(row_in_tile, members);
  {% endif %}
  const index_t state_at = first_row * step + lane;
  const index_t number = DIVMOD(first_row, chunks);
  first_row *= rows_in_tile;
  const int rows_here = MIN(rows_in_tile, rows - first_row);
  const index_t end = MIN(length, (number + 1) * chunk);

  // All that precedes the tile. Only a team's first member keeps it.
  bool has_carry = false;
  state_t carry;
  {% for field in fields %}
  carry.{{ field.name }} = 0;
  {% endfor %}
  {% if carries0 is defined %}
  if (number) {
    const state_t given = {{ state.load_state("carries", "(first_row * carries_in_row + number - 1) * step + lane") }};
    {{ assign("carry", "given") }}
    has_carry = true;
  }
  {% endif %}

  index_t first = number * chunk;
  for (int goes_on = 1; goes_on; goes_on = (first += team * HELD) < end) {
    const int piece = MIN(team * HELD, end - first);
    const index_t start = (first_row * length + first) * step;
    const int size = rows_here * piece * step;
    const int own = row_in_tile < rows_here ? piece - member * HELD : 0;
    const int own_slot = (row_in_tile * piece + member * HELD) * step + lane;

    {% for input in range(inputs) %}
    {% set tensor = "elements" ~ input %}
    {{ stage_in(tensor) }}
    BARRIER();
    {{ state.input_type(input) }} held{{ input }}[HELD];
    {{ hold(input) }}
    {{ "BARRIER();" if not loop.last }}
    {% endfor %}

    // The team scans its members' totals. Members without elements come last, so nothing uses their states.
    state_t a;
    {{ assign("a", "carry") }}
    EACH_HELD(j) {
      {{ take("true") }}
    }
    if (member == 0 && has_carry) {
      state_t total;
      {{ assign("total", "a") }}
      {{ assign("a", "carry") }}
      {{ state.merge("total") }}
    }
    {{ share() }}
    BARRIER();
    for (int distance = 1, doubles = 1; doubles; doubles = (distance *= 2) < team) {
      if (member >= distance) {
        state_t total;
        {{ assign("total", "a") }}
        const state_t earlier = {{ shared("item - distance * step") }};
        {{ assign("a", "earlier") }}
        {{ state.merge("total") }}
      }
      BARRIER();
      {{ share() }}
      BARRIER();
    }

    // The first member reads the last one's total, and the others their predecessor's.
    const int other = member ? item - step : own > 0 ? item + (piece - 1) / HELD * step : item;
    const state_t others = {{ shared("other") }};
    {% if has_out %}
    // The last input is still staged. Reading it again spares the registers that would have kept it.
    {{ hold(inputs - 1) }}
    BARRIER();
    if (member) {{ assign("a", "others") }}
    else {{ assign("a", "carry") }}
    {% for later in range(1, accumulator.results | length) %}
    out{{ later }}_stored results{{ later }}[HELD];
    {% endfor %}
    EACH_HELD(j) {
      {{ take("member == 0 && !has_carry") }}
      {% for result in accumulator.results %}
      {{ "OWN(out0, j)" if loop.first else "results" ~ loop.index0 ~ "[j]" }} =
          ENCODE(1, out{{ loop.index0 }})({{ result }});
      {% endfor %}
    }
    {% for result in accumulator.results %}
    {% set tensor = "out" ~ loop.index0 %}
    {% if not loop.first %}
    EACH_HELD(j) OWN({{ tensor }}, j) = results{{ loop.index0 }}[j];
    {% endif %}
    BARRIER();
    {{ stage_out(tensor) }}
    BARRIER();
    {% endfor %}
    {% endif %}
    {{ assign("carry", "others") }}
    has_carry = true;
  }
  {% if not has_out %}
  if (item < step) {
    state_t a;
    {{ assign("a", "carry") }}
    {{ state.store_state("totals", "state_at") }}
  }
  {% endif %}
{% endcall %}
