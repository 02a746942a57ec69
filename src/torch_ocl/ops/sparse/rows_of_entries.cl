{# Each entry's row. A work-item also checks the row of its own number. #}
{% include "ops/sparse/row_of_entry.cl" %}

{% call kernel_for_each("item") %}
  if (rows == 0 || (item < rows && !is_sound_row(starts[item], starts[item + 1], item, rows, entries))) RAISE(failure);
  if (item < entries) STORE(out, item, row_of_entry(starts, rows, item));
{% endcall %}
