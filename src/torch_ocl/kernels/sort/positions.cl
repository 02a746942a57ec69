{# Turns places among a row's selected elements into the columns that those came from. #}
{% call kernel_for_each("item") %}
  places[item] = columns[DIVIDE(item, keep) * keep.value + (index_t)places[item]];
{% endcall %}
