{# A merge sort's entry is a key and then the element's position. Entries all differ, which makes the sort stable. #}
{% if is_packed %}
typedef ulong entry_t;
#define ENTRY(key, position) ((ulong)(key) << 32 | (uint)(position))
#define POSITION(entry) ((uint)(entry))
#define PRECEDES(x, y) ((x) < (y))
{% else %}
typedef ulong2 entry_t;
#define ENTRY(key, position) ((ulong2)((ulong)(key), (ulong)(position)))
#define POSITION(entry) ((entry).s1)
#define PRECEDES(x, y) (((x).s0 < (y).s0) | (((x).s0 == (y).s0) & ((x).s1 < (y).s1)))
{% endif %}
#define LAST_ENTRY ((entry_t)(ULONG_MAX))
#define ROW(tensor, row) ((__global entry_t*)tensor + (row) * length)
#define FIRST_KEPT(row) {{ "(index_t)ranks[row]" if ranks is defined and ranks else "rank" }}

#define STORE_RESULT(row, column, entry) { \
  positions[(row) * keep + (column)] = POSITION(entry); \
  sorted[(row) * keep + (column)] = values[(row) * length + (index_t)POSITION(entry)]; \
}
