{# The steps that merge pairs of solved blocks, each of `half_size` rows. A work-item has one eigenvalue. #}
{% include "linalg/secular.cl" %}

// The rows of `state`. The last three are in the halves' order, and the others in ascending order.
enum { POLE, WEIGHT, ORIGIN, ORIGIN_RANK, OFFSET, UNIT, RHO, OWN_POLE, OWN_RANK, OWN_Z };
#define FIELD(name) (state + matrix * state_strides[0] + (name) * state_strides[1] + first)
#define AT(tensor, row, column) \
  tensor[matrix * tensor##_strides[0] + (row) * tensor##_strides[1] + (column) * tensor##_strides[2]]
#define IS_IN_RANGE(x) (ABS(x) <= ldexp((R)1, LARGEST_EXPONENT - 2))
#define IN_RANGE(x) (IS_IN_RANGE(x) ? (x) : 0)
#define WITHOUT_DUST(x) (ABS(x) < EPSILON * EPSILON ? (wide_t)0 : (x))

{% call kernel() %}
  BEGIN_TEAM(item);
  index_t matrix = item;
  const index_t place = DIVMOD(matrix, order);
{% if STEP == "split" %}
  const R above = place ? beside[item - 1] : 0, below = place + 1 < order.value ? beside[item] : 0;
  values[item] = IN_RANGE(diagonal[item]) - ABS(IN_RANGE(above)) - ABS(IN_RANGE(below));
  is_bad[item] = !IS_IN_RANGE(diagonal[item]) || !IS_IN_RANGE(below);
  AT(q, place, 0) = 1;
{% else %}
  const index_t first = place & -(2 * half_size);
  const int own = place - first, size = MIN(2 * half_size, order.value - first), middle = MIN(half_size, size);
  const R spacing = EPSILON / 16 / size;
{% endif %}

{% if STEP == "sort" %}
  __global const R* const given = values + item - own;
  const R coupling = middle < size ? IN_RANGE(beside[item - own + middle - 1]) : 0;
  const R least = MIN(given[0], given[middle % size]), most = MAX(given[middle - 1], given[size - 1]);
  const R scale = unit_for(MAX(MAX(-least, most), ABS(coupling)));
  const bool is_coupled = ABS(coupling) * scale > EPSILON / 8;
  const R unit = is_coupled ? scale : 1, rho = is_coupled ? ABS(coupling) * unit : 0;

  const bool is_upper = own < middle;
  int low = is_upper ? middle : 0, high = is_upper ? size : middle;
  while (low < high) {
    const int probe = (low + high) / 2;
    if (is_upper ? given[probe] < given[own] : given[probe] <= given[own]) low = probe + 1;
    else high = probe;
  }
  const int rank = own + low - middle;
  const R z = is_upper ? AT(q, first + middle - 1, own) : AT(q, first + middle, own - middle) * (coupling < 0 ? -1 : 1);
  // No weight is zero, so every pole has a root of its own and nothing needs deflating.
  const R length = is_coupled ? MAX(ABS(z), EPSILON / 16 / (rho * sqrt((R)size))) : 0;
  FIELD(POLE)[rank] = FIELD(OWN_POLE)[own] = given[own] * unit;
  FIELD(WEIGHT)[rank] = rho * length * length;
  FIELD(OWN_RANK)[own] = rank, FIELD(OWN_Z)[own] = z, FIELD(UNIT)[own] = unit, FIELD(RHO)[own] = rho;

{% elif STEP == "roots" %}
  __global const R* const poles = FIELD(POLE);
  const R rho = FIELD(RHO)[own];
  int origin = own;
  const R offset = rho > 0 ? find_root(poles, FIELD(WEIGHT), size, own, rho, spacing, &origin) : 0;
  FIELD(ORIGIN)[own] = poles[origin], FIELD(ORIGIN_RANK)[own] = origin, FIELD(OFFSET)[own] = offset;
  const R root = MAX(poles[origin] + offset, poles[own]);
  values[item] = (own + 1 < size ? MIN(root, poles[own + 1]) : root) / FIELD(UNIT)[own];

{% elif STEP == "weights" %}
  if (FIELD(RHO)[own] == 0) return;
  const int rank = FIELD(OWN_RANK)[own];
  const R weight = exact_weight(FIELD(POLE), FIELD(ORIGIN), FIELD(ORIGIN_RANK), FIELD(OFFSET), size, rank, spacing);
  FIELD(OWN_Z)[own] = copysign(sqrt(weight), FIELD(OWN_Z)[own]);

{% elif STEP == "vectors" %}
  if (own >= columns) return;
  if (FIELD(RHO)[own] == 0) {
    for (int i = 0; i < size; i++) AT(mixing, first + i, own) = FIELD(OWN_RANK)[i] == own;
    return;
  }
  const R origin = FIELD(ORIGIN)[own], origin_rank = FIELD(ORIGIN_RANK)[own], offset = FIELD(OFFSET)[own];
  R factor = offset / sqrt(FIELD(WEIGHT)[(int)origin_rank]);  // makes the origin's element about 1
#define ELEMENTS(i) \
  (WIDE(FIELD(OWN_Z) + i) * \
   (factor / (BETWEEN(WIDE(FIELD(OWN_POLE) + i), WIDE(FIELD(OWN_RANK) + i), origin, origin_rank) - offset)))
  R squares = 0;
  EACH_RUN(start, size) {
    wide_t part = 0;
    EACH_IN_RUN(i, start, size) {
      const wide_t elements = ELEMENTS(i), kept = (R)i + LANE_NUMBERS < (R)size ? WITHOUT_DUST(elements) : (wide_t)0;
      part += kept * kept;
    }
    squares += sum_of_lanes(part);
  }
  factor /= sqrt(squares);
  for (int i = 0; i < size; i += WIDTH) {
    wide_t elements = ELEMENTS(i);
    elements = WITHOUT_DUST(elements);
    UNROLL for (int lane = 0; lane < WIDTH; lane++) {
      if (i + lane < size) AT(mixing, first + i + lane, own) = LANE(R, elements, lane);
    }
  }

{% elif STEP == "multiply" %}
  {# Here the work-item has one row. #}
  const index_t start = own < middle ? first : first + middle, depth = own < middle ? middle : size - middle;
  for (int column = 0; column < MIN(size, columns); column++) {
    R sum = 0;
    for (int k = 0; k < depth; k++) sum += AT(q, place, k) * AT(mixing, start + k, column);
    AT(merged, place, column) = ABS(sum) < EPSILON * EPSILON ? 0 : sum;
  }
{% endif %}
{% endcall %}
