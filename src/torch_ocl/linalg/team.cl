{# A team works on one item: a matrix or a column. It is a work-group, or a lone work-item with no barriers.
   Every member must make each call that takes `scratch`. Those that change a column need a SYNC afterwards. #}
{% include "linalg/scalar.cl" %}
#define TEAM {{ TEAM }}
{% if TEAM > 1 %}
#define MEMBER ((int)get_local_id(0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define BEGIN_TEAM(item) \
  __local T scratch[LAST_SLOTS + 4]; \
  const index_t item = first_item + (index_t)get_group_id(0)
#define SLOT(type, i) (*(__local type*)(scratch + (i)))
// The first `folders` members fold the `count` values that lie at `from`, and put their results after those.
#define FOLD_STAGE(type, FOLD, from, count, folders) \
  if (MEMBER < folders) { \
    UNROLL for (int i = folders; i < count; i += folders) value = FOLD(value, SLOT(type, from + MEMBER + i)); \
    SLOT(type, from + count + MEMBER) = value; \
  } \
  SYNC()
#define LAST_SLOTS (TEAM > 64 ? TEAM + 64 : TEAM)
#define TEAM_FOLD(name, type, FOLD) \
  INLINE type name(type value, __local T* scratch) { \
    SLOT(type, MEMBER) = value; \
    SYNC(); \
    {% if TEAM > 64 %}
    FOLD_STAGE(type, FOLD, 0, TEAM, 64); \
    {% endif %}
    FOLD_STAGE(type, FOLD, {{ "TEAM, 64" if TEAM > 64 else "0, TEAM" }}, 4); \
    value = SLOT(type, LAST_SLOTS); \
    UNROLL for (int i = 1; i < 4; i++) value = FOLD(value, SLOT(type, LAST_SLOTS + i)); \
    return value; \
  }
{% else %}
#define MEMBER 0
#define SYNC()
#define BEGIN_TEAM(item) \
  __local T* const scratch = 0; \
  const index_t item = first_item + (index_t)get_global_id(0); \
  if (item >= last_item) return
#define TEAM_FOLD(name, type, FOLD) INLINE type name(type value, __local T* scratch) { return value; }
{% endif %}
#define PLUS(a, b) ((a) + (b))
TEAM_FOLD(team_sum, T, PLUS)
TEAM_FOLD(team_max, R, MAX)
TEAM_FOLD(team_min, int, MIN)

#define SHARE(i, start, end) for (index_t i = (start) + MEMBER; i < (end); i += TEAM)
// A GPU wants several loads under way, but no compiler moves one past a store. So a member loads a bunch of elements,
// and then stores them. Past the end, it loads the bunch's first again.
#define BUNCH {{ 4 if TEAM > 1 else 1 }}
#define SHARE_BUNCHES(i, start, end) for (index_t i = (start) + MEMBER; i < (end); i += BUNCH * TEAM)
#define EACH_OF_BUNCH(b) UNROLL for (int b = 0; b < BUNCH; b++)
#define IS_PRESENT(i, b, end) (i + b * TEAM < (end))
#define PLACE(i, b, end) (IS_PRESENT(i, b, end) ? i + b * TEAM : i)

{% set width = 1 if device.is_gpu or IS_COMPLEX else 16 if (PART | c_type) == "float" else 8 %}
#define WIDTH {{ width }}
typedef VECTOR({{ PART | c_type }}, WIDTH) wide_t;
#define WIDE(pointer) READ(WIDTH, {{ PART | c_type }}, pointer)
#define SET_WIDE(pointer, value) WRITE(WIDTH, {{ PART | c_type }}, pointer, value)
INLINE R sum_of_lanes(const wide_t x) {
{% if width > 1 %}
  const VECTOR({{ PART | c_type }}, {{ width // 2 }}) pairs = x.lo + x.hi;
  const VECTOR({{ PART | c_type }}, {{ width // 4 }}) fours = pairs.lo + pairs.hi;
  return {{ "(fours.x + fours.y) + (fours.z + fours.w)" if width == 16 else "fours.x + fours.y" }};
{% else %}
  return x;
{% endif %}
}

// y -= factor * x
INLINE void subtract_multiple(__global T* y, const T factor, __global const T* x, const index_t n) {
  index_t done = 0;
{% if width > 1 %}
  for (; done + WIDTH <= n; done += WIDTH) SET_WIDE(y + done, WIDE(y + done) - factor * WIDE(x + done));
{% endif %}
  SHARE_BUNCHES(i, done, n) {
    T updated[BUNCH];
    EACH_OF_BUNCH(b) updated[b] = y[PLACE(i, b, n)] - times(factor, x[PLACE(i, b, n)]);
    EACH_OF_BUNCH(b) if (IS_PRESENT(i, b, n)) y[i + b * TEAM] = updated[b];
  }
}

INLINE void divide_column(__global T* x, const T divisor, const index_t n) {
  index_t done = 0;
{% if width > 1 %}
  for (; done + WIDTH <= n; done += WIDTH) SET_WIDE(x + done, WIDE(x + done) / divisor);
{% endif %}
  SHARE_BUNCHES(i, done, n) {
    T given[BUNCH];
    EACH_OF_BUNCH(b) given[b] = x[PLACE(i, b, n)];
    EACH_OF_BUNCH(b) if (IS_PRESENT(i, b, n)) x[i + b * TEAM] = over(given[b], divisor);
  }
}

// The sum of conj(x) * y. It goes by runs, so that a long column's rounding stays small.
INLINE T inner_product(__global const T* x, __global const T* y, const index_t n, __local T* scratch) {
  const index_t run = 128 * TEAM * WIDTH;
  T total = ZERO;
  for (index_t start = 0; start < n; start += run) {
    const index_t end = MIN(start + run, n);
    index_t done = start;
    T sum = ZERO;
{% if width > 1 %}
    wide_t sums = 0, more = 0;
    for (; done + 2 * WIDTH <= end; done += 2 * WIDTH) {
      sums += WIDE(x + done) * WIDE(y + done);
      more += WIDE(x + done + WIDTH) * WIDE(y + done + WIDTH);
    }
    if (done + WIDTH <= end) sums += WIDE(x + done) * WIDE(y + done), done += WIDTH;
    sum = sum_of_lanes(sums + more);
{% endif %}
    SHARE_BUNCHES(i, done, end) EACH_OF_BUNCH(b) {
      const T term = times(conjugate(x[PLACE(i, b, end)]), y[PLACE(i, b, end)]);
      sum += IS_PRESENT(i, b, end) ? term : ZERO;
    }
    total += sum;
  }
  return team_sum(total, scratch);
}
