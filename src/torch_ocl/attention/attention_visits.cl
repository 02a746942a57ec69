{# Lists the tiles that each block of outer rows must visit. A work-item takes one list. #}
{% import "attention/visits.cl" as visiting %}
{{ visiting.constants() }}

{% call kernel_for_each("list") %}
  index_t batch = list;
  const index_t block = DIVMOD(batch, blocks) * block_size;
  const index_t head = DIVMOD(batch, state_heads);
  const index_t first_row = DIVIDE(block, outer_step);
  const index_t last_row = DIVIDE(MIN(block + block_size, outer_length) - 1, outer_step);
  const index_t table = batch * states_strides[0] + head * states_strides[1];

  index_t place = list * tiles;
  int visit = tiles * tile_size | FULL;  // a list is never empty, and rows beyond the last are not read
  bool has_visit = false;
  for (index_t tile = 0; tile < inner_length; tile += tile_size) {
    const index_t last_column = DIVIDE(MIN(tile + tile_size, inner_length) - 1, inner_step);
    int seen = 0;
    for (index_t row = first_row; row <= last_row; row++) {
      for (index_t column = DIVIDE(tile, inner_step); column <= last_column; column++) {
        seen |= 1 << states[table + row * states_strides[2] + column * states_strides[3]];
      }
    }
    if (seen == 1 << SKIPPED) continue;
    if (has_visit) visits[place++] = visit;
    visit = tile | (seen == 1 << FULL ? FULL : seen == 1 << PARTIAL ? PARTIAL : MIXED);
    has_visit = true;
  }
  visits[place] = visit | LAST_VISIT;
{% endcall %}
