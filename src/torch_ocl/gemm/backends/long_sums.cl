{# Every matrix unit multiplies the whole tile, over its own stretches of k, and the work-group adds the results at the
   end. Operands go from memory to the units' registers. The order of k does not matter so long as both agree, so a
   lane takes eight neighbours from each of its rows. #}
{% include "gemm/backends/tiled.cl" %}
{% include matrix_unit.header %}
#define UNITS ({{ local_size[0] }} / LANES)
#define PART_K (8 * 16 / SLOTS(a, column))
#define PARTS (TILE_K / UNITS / PART_K)
#define a_BLOCK 16
#define b_BLOCK UNIT_N
#define OWN_ROWS(x) (x##_TILE / x##_BLOCK * SLOTS(x, row))
#define OWN_ROW(x, i) ((i) / SLOTS(x, row) * x##_BLOCK + LANE_AT(x, row) + SLOT_AT(x, row, (i) % SLOTS(x, row)))

{% for x, run in ((A, A_RUN), (B, B_RUN)) %}
#define {{ x }}_RUN {{ run }}
#define {{ x }}_load load_{{ 2 * x.width }}_bytes
// A lane's eight neighbours in one row: two to a word, or one if they were loaded singly.
typedef uint {{ x }}_eight_t[{{ 4 if x.width > 1 else 8 }}];

INLINE void {{ x }}_advance(place_t* k, const index_t* strides, const index_t* steps) {
  {% set last = x.columns | length - 1 %}
  k->offset += strides[{{ last }}];
  {% if x.columns[last] is not none %}
  k->at{{ x.columns[last] }} += steps[{{ last }}];
  {% endif %}
}

INLINE void {{ x }}_fragment(uint* words, {{ x }}_eight_t* rows, const int block, const int product) {
  EACH(word, {{ x | upper }}_WORDS) {
    const uint* const row = rows[block * SLOTS({{ x }}, row) + SLOT_OF({{ x }}, row, 2 * word)];
    const int k = product * SLOTS({{ x }}, column) + SLOT_OF({{ x }}, column, 2 * word);
    words[word] = {{ "row[k / 2]" if x.width > 1 else "row[k] + (row[k + 1] << 16)" }};
  }
}
{% endfor %}

// A row past the end repeats the last, and is never stored.
#define LOCATE_OWN_ROWS(x) \
  LOCATE_MATRIX(x, matrix); \
  place_t x##_places[OWN_ROWS(x)]; \
  UNROLL for (int i = 0; i < OWN_ROWS(x); i++) { \
    LOCATE_ROW(x, x##_places[i], min(x##_first + OWN_ROW(x, i), x##_rows - 1)); \
    x##_places[i].exists = true; \
  }

#define FETCH(x) \
  x##_eight_t x##_loaded[PARTS][OWN_ROWS(x)]; \
  UNROLL for (int part = 0; part < PARTS; part++) { \
    UNROLL for (int first = 0; first < 8; first += x##_RUN) { \
      place_t k; \
      LOCATE_COLUMN(x, k, step * TILE_K + (own_unit * PARTS + part) * PART_K + LANE_RANK(x, column) * 8 + first); \
      UNROLL for (int j = first; j < first + x##_RUN; j += x##_WIDTH) { \
        UNROLL for (int i = 0; i < OWN_ROWS(x); i++) { \
          uint* const words = &x##_loaded[part][i][x##_WIDTH > 1 ? j / 2 : j]; \
          x##_load(words, x + OFFSET(x, x##_places[i], k), EXISTS(x, x##_places[i], k)); \
        } \
        x##_advance(&k, x##_columns_strides, x##_columns_steps); \
      } \
    } \
  }

{% call kernel() %}
  DECLARE_UNIT(unit, memory, UNITS * 16 * TILE_N * 4);
  __local float (*const shares)[16][TILE_N] = (__local float (*)[16][TILE_N])memory;
  const int item = get_local_id(0), own_unit = item / LANES;
  FIND_TILE(first_tile + (index_t)get_group_id(0));
  LOCATE_OWN_ROWS(a);
  LOCATE_OWN_ROWS(b);
  float sums[TILE_M / 16][TILE_N / UNIT_N][C_COUNT] = {0};

  for (index_t step = first_step; step < end_step; step++) {
    FETCH(a);
    FETCH(b);
    EACH(part, PARTS) EACH(product, 8 / SLOTS(a, column)) EACH(i, TILE_M / 16) {
      uint a_words[A_WORDS], b_words[B_WORDS];
      a_fragment(a_words, a_loaded[part], i, product);
      EACH(j, TILE_N / UNIT_N) {
        b_fragment(b_words, b_loaded[part], j, product);
        unit_multiply(unit, sums[i][j], a_words, b_words);
      }
    }
  }

  EACH(i, TILE_M / 16) {
    BARRIER();
    EACH(j, TILE_N / UNIT_N) EACH(element, C_COUNT) {
      shares[own_unit][ELEMENT_AT(c, row, element)][j * UNIT_N + ELEMENT_AT(c, column, element)] = sums[i][j][element];
    }
    BARRIER();
    if (item < 16 * TILE_N) {
      float sum = 0;
      UNROLL for (int other = 0; other < UNITS; other++) sum += shares[other][item / TILE_N][item % TILE_N];
      FINISH_ONE(sum, slice, a_first + 16 * i + item / TILE_N, b_first + item % TILE_N);
    }
  }
{% endcall %}
