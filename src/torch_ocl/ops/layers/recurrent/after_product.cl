{# Adds up the parts of a stage's product, and does its elementwise work. #}
{% from "ops/layers/recurrent/cell.cl" import cell, definitions with context %}
{{ definitions() }}

{% call kernel_for_each("item") %}
  const index_t step = first_step + steps_done;
  index_t direction = item;
  const index_t unit = LANES * DIVMOD(direction, vectors);
  const index_t row = DIVMOD(direction, rows);
  if (!IS_RUNNING(row)) return;
  {
    const int count = MIN(LANES, units - unit);
    V sums[PARTS];
    UNROLL for (int part = 0; part < PARTS; part++) sums[part] = 0;
    _Pragma("unroll 4") for (index_t split = 0; split < splits; split++) {
      const index_t start = ((direction * splits + split) * batch + row) * PARTS * units + unit;
      UNROLL for (int part = 0; part < PARTS; part++) sums[part] += GET(partial, start + part * units);
    }
    {{ cell() }}
  }
{% endcall %}
