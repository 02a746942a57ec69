{# One work-item computes a tile. For each stretch of k it packs all of b's tile, in panels of 16 rows, and then a few
   rows of a at a time, which it multiplies in sixes. Loads take eight elements along the axis closest in memory. #}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
{% include "kernels/prefetch.cl" %}
#define DEPTH {{ DEPTH }}
#define OFFSETS {{ "long8" if program.is_wide else "int8" }}
#define MASKS {{ {1: "char8", 2: "short8", 4: "int8", 8: "long8"}[T.itemsize] }}
#define SUMS {{ T | c_type }}8
typedef SUMS T8;

// The places of eight neighbours on an axis.
typedef struct {
  OFFSETS offset;
  int8 at[3];
  int8 exists;
  bool is_run;  // consecutive in memory
  bool is_whole;  // and all there
} places_t;

#define LOCATE_EIGHT(x, locate, places, first) { \
    (places).is_run = (places).is_whole = true; \
    for (int lane = 0; lane < 8; lane++) { \
      place_t one; \
      locate(x, one, (first) + lane); \
      x##_set_lane(&(places), lane, &one); \
    } \
  }
#define LOAD_EIGHT(x, eight, one) x##_load_eight(x, x##_start, x##_span, &(eight), &(one), x##_bounds)

{% for x in (A, B, OUT) %}
INLINE void {{ x }}_set_lane(places_t* places, const int lane, const place_t* one) {
  LANE(index_t, places->offset, lane) = one->offset;
  LANE(int, places->exists, lane) = -(int)one->exists;
  {% for c in x.coordinates %}
  LANE(int, places->at[{{ c }}], lane) = one->at{{ c }};
  {% endfor %}
  places->is_run &= one->offset == places->offset.s0 + lane;
  places->is_whole &= one->exists & places->is_run;
}
{% endfor %}

{% for x in (A, B) %}
INLINE T8 {{ x }}_load_eight(__global const {{ x }}_stored* {{ x }}, const index_t start, const index_t span,
                       const places_t* eight, const place_t* one, const index_t* bounds) {
  const index_t first = start + one->offset + eight->offset.s0;
  {% if not x.coordinates %}
  if (eight->is_whole & one->exists) return JOIN(convert_, SUMS)(LOADN(8, {{ x }}, first));
  {% endif %}
  int8 exists = eight->exists & -(int)one->exists;
  {% for c in x.coordinates %}
  exists &= as_uint8(eight->at[{{ c }}] + (int)one->at{{ c }}) < (uint)bounds[{{ c }}];
  {% endfor %}
  VECTOR({{ x }}_stored, 8) bits;
  if (eight->is_run & (first >= 0) & (first + 8 <= span)) {
    bits = READ(8, {{ x }}_stored, {{ x }} + first);
  } else {
    const OFFSETS at = (eight->offset + (start + one->offset)) & JOIN(convert_, OFFSETS)(exists);
    {% for lane in range(8) %}
    bits.s{{ lane }} = {{ x }}[at.s{{ lane }}];
    {% endfor %}
  }
  const T8 values = JOIN(convert_, SUMS)(DECODE(8, {{ x }})(bits));
  return JOIN(as_, SUMS)(JOIN(as_, MASKS)(values) & JOIN(convert_, MASKS)(exists));
}
{% endfor %}

{# Adds six rows' products to `count` vectors of `width` columns, from the start of the panel. #}
{% macro multiply(width, count) %}
  {
    typedef {{ T | c_type }}{{ width }} vector_t;
    UNROLL for (int i = 0; i < 6; i++) {
      UNROLL for (int j = 0; j < {{ width * count // 8 }}; j += 2) PREFETCH(&sums[row + i][2 * panel + j]);
    }
    vector_t block[6][{{ count }}] = {0};
    _Pragma("unroll 4") for (long k = 0; k < ks; k++) {
      UNROLL for (int i = 0; i < 6; i++) {
        UNROLL for (int j = 0; j < {{ count }}; j++) {
          {% if width == 16 %}
          block[i][j] += A_AT(i, k) * *(vector_t*)b_panels[panel + j][k];
          {% else %}
          block[i][j] += A_AT(i, k) * b_panels[panel][k][j];
          {% endif %}
        }
      }
    }
    UNROLL for (int i = 0; i < 6; i++) {
      vector_t* const kept = (vector_t*)&sums[row + i][2 * panel];
      UNROLL for (int j = 0; j < {{ count }}; j++) kept[j] = k_first ? kept[j] + block[i][j] : block[i][j];
    }
  }
{% endmacro %}

INLINE void transpose(T8* rows) {
  T8 pairs[8], fours[8];
  UNROLL for (int i = 0; i < 8; i += 2) {
    const T8 x = rows[i], y = rows[i + 1];
    pairs[i] = (T8)(x.s0, y.s0, x.s1, y.s1, x.s4, y.s4, x.s5, y.s5);
    pairs[i + 1] = (T8)(x.s2, y.s2, x.s3, y.s3, x.s6, y.s6, x.s7, y.s7);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    const T8 x = pairs[i / 2 * 4 + i % 2], y = pairs[i / 2 * 4 + i % 2 + 2];
    fours[2 * i] = (T8)(x.s01, y.s01, x.s45, y.s45);
    fours[2 * i + 1] = (T8)(x.s23, y.s23, x.s67, y.s67);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = (T8)(fours[i].lo, fours[i + 4].lo);
    rows[i + 4] = (T8)(fours[i].hi, fours[i + 4].hi);
  }
}

{% call kernel() %}
  // Each is padded by a cache line, so that its rows do not compete for one set of the cache.
  T8 sums[{{ MOST_M }}][{{ MOST_N // 8 }} + 2] __attribute__((aligned(64)));
  T8 b_panels[{{ MOST_N // 16 }}][DEPTH + 1][2] __attribute__((aligned(64)));
  T8 a_block[{{ 6 * DEPTH if A.along_rows else 6 * DEPTH // 8 }}] __attribute__((aligned(64)));
#define A_AT(row, k) ((T*)a_block)[a_ALONG_ROWS ? (k) * 48 + in_block + (row) : (row) * DEPTH + (k)]
  const index_t tile = get_group_id(0);
  const index_t a_first = tile % tiles_m * tile_m;
  const index_t b_first = tile / tiles_m % tiles_n * tile_n;
  const index_t matrix = tile / tiles_m / tiles_n;
  const int rows = min(tile_m, out_rows - a_first);
  const int columns = min(tile_n, out_columns - b_first);
  const int panels = (columns + 15) / 16;
  LOCATE_MATRIX(a, matrix);
  LOCATE_MATRIX(b, matrix);
  {% if B.along_rows %}
  places_t b_places[{{ MOST_N // 8 }}];
  for (int j = 0; j < 2 * panels; j++) LOCATE_EIGHT(b, LOCATE_ROW, b_places[j], b_first + 8 * j);
  {% else %}
  place_t b_places[{{ MOST_N }}];
  for (int j = 0; j < 16 * panels; j++) LOCATE_ROW(b, b_places[j], b_first + j);
  {% endif %}

  for (index_t k_first = 0; k_first == 0 || k_first < depth; k_first += DEPTH) {
    const int ks = min((index_t)DEPTH, depth - k_first);
    {% for x in (A, B) %}
    {% if x.along_rows %}
    place_t {{ x }}_ks[DEPTH];
    for (int k = 0; k < ks; k++) LOCATE_COLUMN({{ x }}, {{ x }}_ks[k], k_first + k);
    {% else %}
    places_t {{ x }}_ks[DEPTH / 8];
    for (int k = 0; k < ks; k += 8) LOCATE_EIGHT({{ x }}, LOCATE_COLUMN, {{ x }}_ks[k / 8], k_first + k);
    {% endif %}
    {% endfor %}

    {% if B.along_rows %}
    for (int k = 0; k < ks; k++) {
      const place_t k_place = b_ks[k];
      const index_t ahead = b_start + b_ks[min(k + 4, ks - 1)].offset;
      for (int j = 0; j < panels; j++) {
        PREFETCH(b + ahead + b_places[2 * j].offset.s0);
        UNROLL for (int i = 0; i < 2; i++) b_panels[j][k][i] = LOAD_EIGHT(b, b_places[2 * j + i], k_place);
      }
    }
    {% else %}
    for (int j = 0; j < 2 * panels; j++) {
      for (int k = 0; k < ks; k += 8) {
        T8 block[8];
        const int next = 8 * min(j + 1, 2 * panels - 1) + (k & 8) / 2;
        UNROLL for (int i = 0; i < 4; i++) PREFETCH(b + b_start + b_places[next + i].offset + b_ks[k >> 3].offset.s0);
        UNROLL for (int i = 0; i < 8; i++) block[i] = LOAD_EIGHT(b, b_ks[k >> 3], b_places[8 * j + i]);
        transpose(block);
        UNROLL for (int i = 0; i < 8; i++) b_panels[j >> 1][k + i][j & 1] = block[i];
      }
    }
    {% endif %}

    for (int row = 0; row < rows; row += 6) {
      const int in_block = row % 48;
      {% if A.along_rows %}
      if (in_block == 0) {
        places_t a_places[6];
        const int parts = min(6, (rows - row + 5 + 7) / 8);
        for (int i = 0; i < parts; i++) LOCATE_EIGHT(a, LOCATE_ROW, a_places[i], a_first + row + 8 * i);
        for (int k = 0; k < ks; k++) {
          const place_t k_place = a_ks[k];
          const index_t ahead = a_start + a_ks[min(k + 12, ks - 1)].offset;
          for (int i = 0; i < parts; i++) {
            PREFETCH(a + ahead + a_places[i].offset.s0);
            a_block[6 * k + i] = LOAD_EIGHT(a, a_places[i], k_place);
          }
        }
      }
      {% else %}
      for (int i = 0; i < 6; i++) {
        place_t a_place;
        LOCATE_ROW(a, a_place, a_first + row + i);
        for (int k = 0; k < ks; k += 8) a_block[i * (DEPTH / 8) + (k >> 3)] = LOAD_EIGHT(a, a_ks[k >> 3], a_place);
      }
      {% endif %}
      for (int panel = 0; panel < panels; panel++) {
        {% if not A.along_rows %}
        if (panel < 6) {  // the next six rows arrive while these are multiplied
          place_t next;
          LOCATE_ROW(a, next, a_first + row + 6 + panel);
          for (int k = 0; k < ks; k += 16) PREFETCH(a + a_start + next.offset + a_ks[k >> 3].offset.s0);
        }
        {% endif %}
        {% if TWO_PANELS %}
        if (panel % 2) continue;  // multiplied with the one before
        if (panel + 1 < panels) {{ multiply(16, 2) }} else {{ multiply(16, 1) }}
        {% else %}
        {{ multiply(8, 2) }}
        {% endif %}
      }
    }
  }

  LOCATE_RESULT(matrix);
  places_t out_places[{{ MOST_N // 8 }}];
  for (int j = 0; j < 2 * panels; j++) LOCATE_EIGHT(out, LOCATE_COLUMN, out_places[j], b_first + 8 * j);
  T biases[{{ MOST_N }}];
  for (int j = 0; HAS_BIAS && j < columns; j++) biases[j] = ADDEND(0, b_first + j);
  for (int i = 0; i < rows; i++) {
    T* const row_sums = (T*)sums[i];
    for (int j = 0; j < columns; j++) {
      const T term = HAS_BIAS ? biases[j] : ADDEND(a_first + i, b_first + j);
      row_sums[j] = FINISH_WITH(term, row_sums[j], a_first + i, b_first + j);
    }
    place_t out_row;
    LOCATE_ROW(out, out_row, a_first + i);
    for (int j = 0; j < columns; j += 8) {
      if ({{ "false" if OUT.coordinates else "out_places[j >> 3].is_whole" }}) {
        STOREN(8, out, out_start + out_row.offset + out_places[j >> 3].offset.s0, CONVERT(out_t, 8)(sums[i][j >> 3]));
      } else {
        for (int lane = 0; lane < 8; lane++) WRITE_OUT(1, out_row, b_first + j + lane, row_sums[j + lane]);
      }
    }
  }
{% endcall %}
