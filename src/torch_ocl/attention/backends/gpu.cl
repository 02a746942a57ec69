{# What the GPU back ends share. #}

typedef float real;
#define WIDTH 1
#define LANE_NUMBERS 0
#define EACH_LANE for (int lane = 0; lane < 1; lane++)
#define LARGER fmax

#define BIAS_OF(r, c) BIAS_OFFSET(bias, MIN(block + OUTER(r), outer_length - 1), tile + INNER(c))
#define LOAD_EACH_BIAS(biases) \
  EACH(r, ROWS) EACH(c, COLUMNS) biases[r][c] = tile + INNER(c) < inner_length ? LOAD(bias, BIAS_OF(r, c)) : 0
