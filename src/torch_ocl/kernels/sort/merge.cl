{# Merges each pair of sorted runs into `target`. Without a target, it turns whole rows' entries into the results. #}
{% include "kernels/sort/entries.cl" %}

{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t number = DIVMOD(row, items_in_row);
{% if target %}
  // Makes `span` outputs of the merge of two runs, of which only the first `keep` entries matter.
  index_t pair = number;
  const index_t first = DIVMOD(pair, items_in_pair) * span;
  const index_t start = pair * 2 * run;
  const index_t left_count = min(min(keep, run), length - start);
  const index_t right_count = clamp(length - start - run, (index_t)0, min(keep, run));
  const index_t end = min(first + span, min(keep, left_count + right_count));
  if (first >= end) return;
  __global const entry_t* const left = ROW(source, row) + start;
  __global const entry_t* const right = left + run;

  // How many of the outputs before `first` come from the left?
  index_t taken = max((index_t)0, first - right_count);
  for (index_t most = min(first, left_count); taken < most;) {
    const index_t middle = (taken + most) >> 1;
    if (PRECEDES(left[middle], right[first - 1 - middle])) taken = middle + 1;
    else most = middle;
  }
  for (index_t output = first; output < end; output++) {
    const entry_t from_left = taken < left_count ? left[taken] : LAST_ENTRY;
    const entry_t from_right = output - taken < right_count ? right[output - taken] : LAST_ENTRY;
    const bool takes_left = PRECEDES(from_left, from_right);
    ROW(target, row)[start + output] = takes_left ? from_left : from_right;
    taken += takes_left;
  }
{% else %}
  const entry_t entry = ROW(source, row)[FIRST_KEPT(row) + number];
  STORE_RESULT(row, number, entry)
{% endif %}
{% endcall %}
