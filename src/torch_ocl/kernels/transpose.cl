{# One work-group copies one square tile. Neighbouring rows are adjacent in the source, and columns in the target. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
{% set outer = target_strides.length %}
#define TILE(column, row) shared[(column) * {{ side + 1 }} + (row)]  // padded against bank conflicts

{% call batchable_kernel("source_t", side * (side + 1) if device.is_gpu else 0) %}
  const index_t first_column = DIVMOD(group, tile_counts[{{ outer + 1 }}]) * {{ side }};
  const index_t first_row = DIVMOD(group, tile_counts[{{ outer }}]) * {{ side }};
  const int tile_rows = min(rows - first_row, (index_t){{ side }});
  const int tile_columns = min(columns - first_column, (index_t){{ side }});
  index_t from = first_column * column_stride + first_row;
  index_t to = first_row * row_stride + first_column;
  {% for dim in range(outer) | reverse %}
  {
    const index_t coordinate = {% if dim %}DIVMOD(group, tile_counts[{{ dim }}]){% else %}group{% endif %};
    from += coordinate * source_strides[{{ dim }}];
    to += coordinate * target_strides[{{ dim }}];
  }
  {% endfor %}

{% if device.is_gpu %}
  const int item = get_local_id(0);
  {% set reads = side * side // read_width // local_size[0] %}
  // All of an item's reads are in flight before it waits for the first.
  VECTOR(source_stored, {{ read_width }}) bits[{{ reads }}];
  const int own_row = item % {{ side // read_width }} * {{ read_width }};
  UNROLL for (int turn = 0; turn < {{ reads }}; turn++) {
    const int column = item / {{ side // read_width }} + turn * {{ side // reads }};
    bits[turn] = 0;
    if (own_row < tile_rows && column < tile_columns) {
      bits[turn] = READ({{ read_width }}, source_stored, source + (from + column * column_stride + own_row));
    }
  }
  UNROLL for (int turn = 0; turn < {{ reads }}; turn++) {
    const int column = item / {{ side // read_width }} + turn * {{ side // reads }};
    const VECTOR(source_t, {{ read_width }}) values = DECODE({{ read_width }}, source)(bits[turn]);
    UNROLL for (int k = 0; k < {{ read_width }}; k++) TILE(column, own_row + k) = LANE(source_t, values, k);
  }
  BARRIER();

  {% set writes = side * side // write_width // local_size[0] %}
  const int own_column = item % {{ side // write_width }} * {{ write_width }};
  UNROLL for (int turn = 0; turn < {{ writes }}; turn++) {
    const int row = item / {{ side // write_width }} + turn * {{ side // writes }};
    VECTOR(source_t, {{ write_width }}) values;
    UNROLL for (int k = 0; k < {{ write_width }}; k++) LANE(source_t, values, k) = TILE(own_column + k, row);
    if (row < tile_rows && own_column < tile_columns) {
      STOREN({{ write_width }}, target, to + row * row_stride + own_column, values);
    }
  }
{% else %}
  // Blocks of 8 x 8 turn in registers.
  for (int next_row = 0; next_row < tile_rows; next_row += 8) {
    for (int next_column = 0; next_column < tile_columns; next_column += 8) {
      if (next_row + 8 > tile_rows || next_column + 8 > tile_columns) {
        for (int row = next_row; row < min(next_row + 8, tile_rows); row++) {
          for (int column = next_column; column < min(next_column + 8, tile_columns); column++) {
            STORE(target, to + row * row_stride + column, LOAD(source, from + column * column_stride + row));
          }
        }
        continue;
      }
      {% for column in range(8) %}
      const VECTOR(source_t, 8) column_{{ column }} =
          LOADN(8, source, from + (next_column + {{ column }}) * column_stride + next_row);
      {% endfor %}
      {% for row in range(8) %}
      const VECTOR(source_t, 8) row_{{ row }} = { {% for k in range(8) %}column_{{ k }}.s{{ row }}, {% endfor %}};
      STOREN(8, target, to + (next_row + {{ row }}) * row_stride + next_column, row_{{ row }});
      {% endfor %}
    }
  }
{% endif %}
{% endcall %}
