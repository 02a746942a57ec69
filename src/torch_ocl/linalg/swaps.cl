{# Row swaps within one column, by a team. #}
{% include "linalg/team.cl" %}
{% if TEAM > 1 %}

// Makes up to TEAM / 2 swaps, of rows `first`, `first + direction` and so on. Two members serve each, and both give its
// `partner` row. Each finds which element ends up in its own row, by undoing the run.
INLINE void swap_run(__global T* column, const index_t stride, const int first, const int direction, const int count,
                     const int partner, __local int* partners) {
  const int target = MEMBER % 2 ? partner : first + MIN(MEMBER / 2, count - 1) * direction;
  if (MEMBER % 2) partners[MEMBER / 2] = target;
  SYNC();
  int source = target;
  for (int step = MEMBER < 2 * count ? count - 1 : -1; step >= 0; step--) {
    const int row = first + step * direction;
    source = source == row ? partners[step] : source == partners[step] ? row : source;
  }
  const T value = column[source * stride];
  SYNC();
  if (source != target) column[target * stride] = value;
}
{% endif %}
