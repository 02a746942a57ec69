{# What the GPU engines share. #}

{# PoCL only tests them, and would take minutes to build them unrolled. It copies all the code that follows a barrier
   which may be skipped, and adds barriers to loops that it knows to be the same for all items. So its loop always
   runs once, and starts from a zero that it cannot see. #}
{% if device.driver.startswith("Portable Computing Language") %}
#define EACH(i, n) \
  _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)") \
  for (int i = get_global_id(0) >> 40, goes_on = 1; goes_on; goes_on = ++i < (n))
{% else %}
#define EACH(i, n) UNROLL for (int i = 0; i < (n); i++)
{% endif %}

typedef float real;
#define WIDTH 1
#define LANE_NUMBERS 0
#define EACH_LANE for (int lane = 0; lane < 1; lane++)
#define LARGER fmax

#define BIAS_OF(r, c) BIAS_OFFSET(bias, MIN(block + HELD(r), held_length - 1), tile + STREAMED(c))
#define LOAD_EACH_BIAS(biases) \
  EACH(r, ROWS) EACH(c, COLUMNS) biases[r][c] = tile + STREAMED(c) < streamed_length ? LOAD(bias, BIAS_OF(r, c)) : 0
