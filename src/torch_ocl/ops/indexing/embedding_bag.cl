{# Reduces `width` columns of the rows that one bag names. The first column also records the bag's members and size. #}
{% include "kernels/summation.cl" %}
typedef VECTOR(out_t, {{ width }}) values_t;

{% call kernel_for_each("item") %}
  index_t bag = item;
  const index_t column = DIVMOD(bag, columns) * {{ width }};
  const long start = offsets[bag];
  long end = bag + 1 < offset_count ? offsets[bag + 1] : index_count;
  if (start < 0 || end < start || end > index_count || (bag == 0 && start != 0)) {
    RAISE(bad_offset);
    end = start;
  }

  values_t result = 0, lost = 0;
  long members = 0;
  long best_row = 0;
  for (long at = start; at < end; at++) {
    if (column == 0) bag_of_index[at] = bag;
    const long row = indices[at];
    if (row < 0 || row >= rows) {
      RAISE(bad_index);
      continue;
    }
    if (row == padding_row) continue;
    const values_t value = LOADN({{ width }}, weight, row * strides[0] + column * strides[1]);
    {% if mode == "max" %}
    if (members == 0 || value > result) {
      result = value;
      best_row = row;
    }
    {% else %}
    ADD(values_t, result, lost, value{{ " * LOAD(scales, at)" if scales else "" }});
    {% endif %}
    members++;
  }
  STOREN({{ width }}, out, item * {{ width }}, result{{ " / (out_t)max(members, 1L)" if mode == "mean" else "" }});
  if (column == 0) bag_sizes[bag] = members;
  {% if mode == "max" %}
  best_rows[item] = best_row;
  {% endif %}
{% endcall %}
