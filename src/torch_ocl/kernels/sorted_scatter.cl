{# Combines the source's rows into the table in a fixed order. Rows are sorted by their place in the table, so those
   that collide form a run. Runs are cut at each multiple of `piece`, so that a long one is shared out:

     places    3 3 5 5 | 5 5 5 5 | 5 8 9 9       the first launch folds each piece's leading run into `partials`
                   ^     partial   partial       the second, from each run's start, folds its piece and its partials

   A work-item takes HELD columns. Its neighbours take the next columns or the next rows, whichever lie nearer. #}
{% from "kernels/strided.cl" import locate %}
{% import "kernels/accumulator.cl" as state with context %}
{{ state.declare("partials0_t") }}
#define HELD {{ held }}

INLINE state_t state_of(const T x0) {
  const state_t a = { {{ accumulator.start | join(", ") }} };
  return a;
}

{# Declares `values`: the work-item's columns of the row that starts at `row`. #}
{% macro load_columns(tensor, row) %}
  T values[HELD];
  {% if is_vector %}
  const VECTOR({{ tensor }}_t, HELD) loaded = LOADN(HELD, {{ tensor }}, {{ row }} + {{ tensor }}_columns[0]);
  EACH(k, HELD) values[k] = LANE({{ tensor }}_t, loaded, k);
  {% else %}
  EACH(k, HELD) values[k] = k < own ? LOAD({{ tensor }}, {{ row }} + {{ tensor }}_columns[k]) : 0;
  {% endif %}
{% endmacro %}

{% macro merge_each(later) %}
  EACH(k, HELD) if (k < own) {
    state_t a = states[k];
    {{ state.merge(later) }}
    states[k] = a;
  }
{% endmacro %}

{% call kernel_for_each("item") %}
  index_t outer = item;
  const index_t within = DIVMOD(outer, inner);
  const index_t number = {{ "within" if is_across_rows else "outer" }};
  const index_t first_column = {{ "outer" if is_across_rows else "within" }} * HELD;
  const index_t start = number{{ "" if table else " * piece.value" }};
  const places_t place = places[start];
  const bool continues_run = start > 0 && places[start - 1] == place;
  if (place == span || {{ "" if table else "!" }}continues_run) return;

  const index_t next_piece = DIVIDE(start, piece) + 1;
  const index_t piece_end = min(rows, next_piece * piece.value);
  index_t end = start + 1;
  while (end < piece_end && places[end] == place) end++;

  const int own = {{ "HELD" if is_vector or held == 1 else "MIN(HELD, columns - first_column)" }};
  index_t source_columns[HELD], table_columns[HELD];
  EACH(k, HELD) {
    {{ locate("first_column + MIN(k, own - 1)", sizes.length, ["source", "table"]) }}
    source_columns[k] = source_at, table_columns[k] = table_at;
  }
  const index_t line_start = DIVIDE(start, line) * row_strides[0];
  #define SOURCE_ROW(row) line_start + (index_t)order[row] * row_strides[1]
  state_t states[HELD];
  {
    {{ load_columns("source", "SOURCE_ROW(start)") }}
    EACH(k, HELD) states[k] = state_of(values[k]);
  }
  for (index_t row = start + 1; row < end; row++) {
    {{ load_columns("source", "SOURCE_ROW(row)") }}
    {{ merge_each("state_of(values[k])") }}
  }
{% if table %}
  for (index_t later = next_piece; later * piece.value < rows && places[later * piece.value] == place; later++) {
    {{ merge_each(state.load_state("partials", "later * columns + first_column + k")) }}
  }
  {{ load_columns("table", "place") }}
  {% if is_vector %}
  VECTOR(table_t, HELD) results;
  {% endif %}
  EACH(k, HELD) if (k < own) {
    state_t a = state_of(values[k]);
    {{ state.merge("states[k]") }}
    {% if is_vector %}
    LANE(table_t, results, k) = {{ accumulator.results[0] }};
    {% else %}
    STORE(table, place + table_columns[k], {{ accumulator.results[0] }});
    {% endif %}
  }
  {% if is_vector %}
  STOREN(HELD, table, place + table_columns[0], results);
  {% endif %}
{% else %}
  EACH(k, HELD) if (k < own) {
    const state_t a = states[k];
    {{ state.store_state("partials", "number * columns + first_column + k") }}
  }
{% endif %}
{% endcall %}
