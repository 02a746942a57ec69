{# Combines the source's rows into the table in a fixed order. Rows are sorted by their place in the table, so those
   that collide form a run. Runs are cut at each multiple of `piece`, so that a long one is shared out:

     places    3 3 5 5 | 5 5 5 5 | 5 8 9 9       the first launch folds each piece's leading run into `partials`
                   ^     partial   partial       the second, from each run's start, folds its piece and its partials
#}
{% from "kernels/strided.cl" import locate %}
{% import "kernels/accumulator.cl" as state with context %}
{{ state.declare("partials0_t") }}

INLINE state_t state_of(const T x0) {
  const state_t a = { {{ accumulator.start | join(", ") }} };
  return a;
}

{% call kernel_for_each("item") %}
  index_t number = item;
  const index_t source_column = DIVMOD(number, columns);
  const index_t start = number{{ "" if table else " * piece.value" }};
  const places_t place = places[start];
  const bool continues_run = start > 0 && places[start - 1] == place;
  if (place < 0 || {{ "" if table else "!" }}continues_run) return;

  const index_t next_piece = DIVIDE(start, piece) + 1;
  const index_t piece_end = min(rows, next_piece * piece.value);
  index_t end = start + 1;
  while (end < piece_end && places[end] == place) end++;

  #define SOURCE(row) LOAD(source, (index_t)order[row] * source_strides[0] + source_column * source_strides[1])
  state_t a = state_of(SOURCE(start));
  for (index_t row = start + 1; row < end; row++) {{ state.merge("state_of(SOURCE(row))") }}
{% if table %}
  for (index_t later = next_piece; later * piece.value < rows && places[later * piece.value] == place; later++) {
    {{ state.merge(state.load_state("partials", "later * columns.value + source_column")) }}
  }
  {{ locate("source_column", sizes.length, ["table"]) }}
  const state_t run = a;
  a = state_of(LOAD(table, place + table_at));
  {{ state.merge("run") }}
  STORE(table, place + table_at, {{ accumulator.results[0] }});
{% else %}
  {{ state.store_state("partials", "item") }}
{% endif %}
{% endcall %}
