{# CSR times dense. A work-item sums `width` columns for one row, so neighbours read a dense row side by side.

   The entries are also cut into pieces, whatever their rows:   |  piece  |  piece  |  piece  |  piece  |
                                                                  [row][ a long row                ][row]
   A first launch, which has no `out`, sums each piece that lies within one row. Such a row then adds those sums and
   the entries at its two ends. So no work-item has much more to do than another, and the order is fixed. #}
{% include "ops/sparse/row_of_entry.cl" %}
{% include "kernels/summation.cl" %}
#define WIDTH {{ width }}
#define PIECE {{ piece }}
typedef VECTOR(dense_t, WIDTH) sum_t;

// A bad column reads row 0, so that no branch lies between the loads.
#define FETCH(n, entry) \
  const columns_t column##n = columns[entry]; \
  const bool is_inside##n = column##n >= 0 && column##n < depth; \
  const sum_t term##n = LOADN(WIDTH, dense, (is_inside##n ? (index_t)column##n : 0) * length + first_column); \
  const sum_t weight##n = (sum_t)(LOAD(values, entry)); \
  is_sound &= is_inside##n

// Four loads are under way at once, which hides the memory's latency.
#define ADD_ENTRIES(from, to) { \
  index_t entry = from; \
  for (; entry + 4 <= to; entry += 4) { \
    FETCH(0, entry); FETCH(1, entry + 1); FETCH(2, entry + 2); FETCH(3, entry + 3); \
    sum += (weight0 * term0 + weight1 * term1) + (weight2 * term2 + weight3 * term3); \
  } \
  for (; entry < to; entry++) { \
    FETCH(0, entry); \
    sum += weight0 * term0; \
  } \
}

{% call kernel_for_each("item") %}
  index_t number = item;  // of a row, or of a piece
  const index_t first_column = DIVMOD(number, vectors) * WIDTH;
  const index_t place = number * length + first_column;
  sum_t sum = 0;
  bool is_sound = true;
{% if out %}
  const long given_start = starts[number], given_end = starts[number + 1];
  const bool has_entries = is_sound_row(given_start, given_end, number, rows, entries);
  if (!has_entries) RAISE(bad_starts);
  index_t start = has_entries ? given_start : 0;
  const index_t end = has_entries ? given_end : 0;
  {% if partials %}
  const index_t first_piece = (start + PIECE - 1) / PIECE, end_piece = end / PIECE;
  if (first_piece < end_piece) {
    ADD_ENTRIES(start, first_piece * PIECE);
    sum_t lost = 0;
    for (index_t piece = first_piece; piece < end_piece; piece++) {
      ADD(sum_t, sum, lost, LOADN(WIDTH, partials, piece * length + first_column));
    }
    start = end_piece * PIECE;
  }
  {% endif %}
  ADD_ENTRIES(start, end);
  sum *= (sum_t)(alpha);
  {% if addend %}
  sum += (sum_t)(beta) * LOADN(WIDTH, addend, place);
  {% endif %}
  STOREN(WIDTH, out, place, sum);
{% else %}
  const index_t start = number * PIECE, end = start + PIECE;
  if (starts[row_of_entry(starts, rows, start) + 1] < end) return;
  ADD_ENTRIES(start, end);
  STOREN(WIDTH, partials, place, sum);
{% endif %}
  if (!is_sound) RAISE(bad_index);
{% endcall %}
