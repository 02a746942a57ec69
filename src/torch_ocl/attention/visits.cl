{# How a work-group follows the list of tiles that block_table.py has made for it. #}
{% macro constants() %}
// A block's states, as in block_table.py. A tile that straddles blocks of different states is MIXED.
#define SKIPPED 0
#define PARTIAL 1
#define FULL 2
#define MIXED 3

// A visit is a tile's first row, with its state and a mark for the last of a list in the low bits.
#define VISIT_STATE(visit) ((visit) & 3)
#define LAST_VISIT 4
#define VISIT_TILE(visit) ((visit) & ~7)

// Batches and heads take a smaller table's entries in turn.
#define WRAPPED(n, divisor) ((n) - DIVIDE(n, divisor) * (divisor).value)
#define TABLE_OF(head) (WRAPPED(batch, state_batches) * state_heads.value + WRAPPED(head, state_heads))
#define VISITS_OF(head) ((TABLE_OF(head) * blocks.value + block / BLOCK) * tiles)
{% endmacro %}

{% macro start() %}
  index_t place = VISITS_OF(first_head);
  int next_visit = visits[place];
  const index_t first_tile = VISIT_TILE(next_visit);
{% endmacro %}

{% macro find_next() %}
    const int visit = next_visit;
    const bool ends_head = visit & LAST_VISIT;
    {% if queries_are_outer %}
    const index_t next_head = head;
    is_last = ends_head;
    place += !is_last;
    {% else %}
    const index_t next_head = head + ends_head;
    is_last = next_head == first_head + sharing.value;
    place = ends_head ? VISITS_OF(next_head) : place + 1;
    {% endif %}
    next_visit = visits[place];
    const index_t next_tile = VISIT_TILE(next_visit);
{% endmacro %}
