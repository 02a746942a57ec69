{# Finds the state of each block of an additive mask. A work-group takes one block. #}
{% import "attention/visits.cl" as visiting %}
{{ visiting.constants() }}
#define STEP {{ step }}
#define WIDTH {{ width }}
#define PIECES (STEP / WIDTH)

{% call kernel() %}
  __local int seen_by_all;
  const int item = get_local_id(0);
  if (item == 0) seen_by_all = 0;
  BARRIER();

  index_t batch = get_group_id(0);
  const index_t first_key = DIVMOD(batch, key_blocks) * STEP;
  const index_t first_row = DIVMOD(batch, row_blocks) * STEP;
  const int pieces = MIN(rows - first_row, STEP) * PIECES;
  int seen = 0;
  for (int piece = item; piece < pieces; piece += {{ local_size[0] }}) {
    const index_t row = first_row + piece / PIECES, key = MIN(first_key + piece % PIECES * WIDTH, keys - WIDTH);
    VECTOR(float, WIDTH) values = LOADN(WIDTH, mask, batch * batch_stride + row * row_stride + key);
    UNROLL for (int i = 0; i < WIDTH; i++) {
      const float value = LANE(float, values, i);
      seen |= value == 0 ? 1 << FULL : value == -INFINITY ? 1 << SKIPPED : 1 << PARTIAL;
    }
  }
  atomic_or(&seen_by_all, seen);
  BARRIER();
  if (item == 0) {
    out[get_group_id(0)] = seen_by_all == 1 << FULL ? FULL : seen_by_all == 1 << SKIPPED ? SKIPPED : PARTIAL;
  }
{% endcall %}
