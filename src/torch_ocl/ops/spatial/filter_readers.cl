{# For one input position on one axis: the output positions whose windows hold it. Windows never move backwards. #}
{% call kernel_for_each("position") %}
  for (int side = 0; side < 2; side++) {
    // The readers start at the first window that ends beyond it, and stop at the first that starts beyond it.
    index_t low = 0;
    for (index_t high = outputs; low < high;) {
      const index_t middle = (low + high) >> 1;
      if (windows[2 * middle + 1 - side] > position) high = middle;
      else low = middle + 1;
    }
    readers[2 * position + side] = low;
  }
{% endcall %}
