{# A binary search of a sorted row for each value. `goes_right` compares the row's `middle` element with `value`.
   `answer` may use `low`, the count of elements that the search passed. A CPU's work-item makes several searches
   together and without branches, so that their loads overlap. #}
#define TOGETHER {{ together }}
#define EACH_SEARCH(s) UNROLL for (int s = 0; s < TOGETHER; s++)

{% call kernel_for_each("item") %}
  index_t starts[TOGETHER], lows[TOGETHER], highs[TOGETHER];
  values_t sought[TOGETHER];
  EACH_SEARCH(s) {
    const index_t at = MIN(item * TOGETHER + s, total - 1);
    starts[s] = DIVIDE(at, columns) * length;
    sought[s] = LOAD(values, at);
    lows[s] = 0;
    highs[s] = length;
  }
  for (int step = 0; step < steps; step++) EACH_SEARCH(s) {
    const index_t at = (lows[s] + highs[s]) >> 1;
    const values_t value = sought[s], middle = LOAD(sorted, starts[s] + MIN(at, length - 1));
    const index_t right = -(index_t)(({{ goes_right }}) & (at < highs[s]));  // all ones, or zero
    lows[s] += (at + 1 - lows[s]) & right;
    highs[s] = at + ((highs[s] - at) & right);
  }
  EACH_SEARCH(s) {
    const values_t value = sought[s];
    const index_t low = lows[s];
    if (item * TOGETHER + s < total) STORE(out, item * TOGETHER + s, {{ answer }});
  }
{% endcall %}
