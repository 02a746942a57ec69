{# The steps of a merge sort of each row. An entry is a key that orders as an unsigned integer, then the element's
   position. Entries therefore all differ, which makes the sort stable. #}
{% if is_packed %}
typedef ulong entry_t;
#define ENTRY(key, position) upsample((uint)(key), (uint)(position))
#define POSITION(entry) ((uint)(entry))
#define PRECEDES(x, y) ((x) < (y))
{% else %}
typedef ulong2 entry_t;
#define ENTRY(key, position) ((ulong2)((ulong)(key), (ulong)(position)))
#define POSITION(entry) ((entry).s1)
#define PRECEDES(x, y) (((x).s0 < (y).s0) | (((x).s0 == (y).s0) & ((x).s1 < (y).s1)))
{% endif %}
#define ROW(tensor, row) ((__global entry_t*)tensor + (row) * length)

{% call kernel_for_each("item") %}
  index_t row = item;
  const index_t number = DIVMOD(row, items_in_row);

{% if step == "encode" %}
  {% set is_long = values.dtype.value in ("long", "ulong", "double") %}
  {% set unsigned = "ulong" if is_long else "uint" %}
  const {{ unsigned }} sign = ({{ unsigned }})1 << {{ 63 if is_long else 31 }};
  const values_t value = LOAD(values, row * strides[0] + number * strides[1]);
  {% if values.dtype.value in ("float", "double") %}
  // Both zeros are equal, and every NaN is the largest.
  const {{ unsigned }} bits = as_{{ unsigned }}(value);
  {{ unsigned }} key = bits > sign ? ~bits : bits | sign;
  if (value != value) key = -1;
  {% else %}
  {{ unsigned }} key = ({{ unsigned }})value{{ "" if values.dtype.value.startswith("u") else " ^ sign" }};
  {% endif %}
  ROW(target, row)[number] = ENTRY(descending ? ~key : key, number);

{% elif step == "rank" %}
  // An entry's place in its tile is the number of entries there that precede it.
  __global const entry_t* const entries = ROW(source, row);
  const entry_t entry = entries[number];
  const index_t start = number & -run;
  const index_t end = min(length, start + run);
  index_t rank = 0;
  for (index_t other = start; other < end; other++) rank += PRECEDES(entries[other], entry);
  if (rank < keep) ROW(target, row)[start + rank] = entry;

{% elif step == "merge" %}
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
  const entry_t last = (entry_t)(ULONG_MAX);
  for (index_t output = first; output < end; output++) {
    const entry_t from_left = taken < left_count ? left[taken] : last;
    const entry_t from_right = output - taken < right_count ? right[output - taken] : last;
    const bool takes_left = PRECEDES(from_left, from_right);
    ROW(target, row)[start + output] = takes_left ? from_left : from_right;
    taken += takes_left;
  }

{% else %}
  const index_t position = POSITION(ROW(source, row)[number]);
  positions[item] = position;
  sorted[item] = values[row * strides[0] + position * strides[1]];
{% endif %}
{% endcall %}
