{# Stores a matrix unit's sums: 16 rows of COLUMNS, from `block_sums`, at `first_row` and `first_column`. They pass
   through 8 rows of `staging`, so that each store covers whole cache lines: single sectors go at a third the speed. #}
{% set vector_inputs = EPILOGUE.inputs.values() | selectattr("width", "gt", 1) | list %}
{% macro declare() %}
#define SPAN MIN(64, COLUMNS)
#define SPAN_SUMS (16 * SPAN / LANES)
#define STAGING_ROW_BYTES (4 * (SPAN + 8))  // padded against bank conflicts
#define STAGING_BYTES (8 * STAGING_ROW_BYTES)
#define RUN {{ [4, matrix_unit.c.run] | min }}
#define ACROSS MIN(LANES, SPAN / out_WIDTH)
#define PARTS (SPAN / out_WIDTH / ACROSS)
#define DOWN (LANES / ACROSS)

// The upper or lower 8 rows of one span.
INLINE void stage_sums(const local_t staging, const float* sums, const int below) {
  const uint lane_row = LANE_AT(c, row);
  const local_t own = staging + lane_row % 8 * STAGING_ROW_BYTES + 4 * LANE_AT(c, column);
  UNROLL for (int first = 0; first < SPAN_SUMS; first += RUN) {
    const int row = SLOT_AT(c, row, SLOT_OF(c, row, first % C_COUNT));
    const int column = first / C_COUNT * UNIT_N + SLOT_AT(c, column, SLOT_OF(c, column, first % C_COUNT));
    uint words[RUN];
    UNROLL for (int i = 0; i < RUN; i++) words[i] = as_uint(sums[first + i]);
    if (lane_row / 8 + row / 8 == below) JOIN(store_local_, RUN)(own + row % 8 * STAGING_ROW_BYTES + 4 * column, words);
  }
}
{% if vector_inputs %}

// The epilogue's inputs are fetched some steps ahead, since few other warps could cover the wait.
#define PLACE_OF(x, row, column) \
  x##_element(row, column, x##_start, AXIS(x, rows), AXIS(x, columns), x##_origin, x##_bounds)
#define ROW_VECTORS (COLUMNS / ACROSS / out_WIDTH)
#define AHEAD (0{% for x in vector_inputs %} + sizeof({{ x }}_stored){% endfor %} <= 2 ? 2 : 1)
{% endif %}
{% endmacro %}

{% macro fetch(step) %}
    UNROLL for (int i = 0; i < 8 / DOWN; i++) {
      const index_t fetched_row = first_row + ({{ step }}) / ROW_VECTORS * 8 + lane / ACROSS + i * DOWN;
      const index_t fetched_column = own_first + ({{ step }}) % ROW_VECTORS * (out_WIDTH * ACROSS);
      {% for x in vector_inputs %}
      {{ x }}_bits[{{ step }}][i] = LOAD_PACKED(out_WIDTH, {{ x }},
          PLACE_OF({{ x }}, fetched_row, min(fetched_column, {{ x }}_columns - out_WIDTH)));
      {% endfor %}
    }
{% endmacro %}

{% macro store() %}
    const index_t own_first = first_column + lane % ACROSS * out_WIDTH;
    float bias[COLUMNS / ACROSS];
    UNROLL for (int i = 0; i < COLUMNS / ACROSS * HAS_BIAS; i++) {
      bias[i] = ADDEND(0, own_first + i / out_WIDTH * (out_WIDTH * ACROSS) + i % out_WIDTH);
    }
    {% if vector_inputs %}
    {% for x in vector_inputs %}
    PACKED(out_WIDTH, {{ x }}) {{ x }}_bits[2 * ROW_VECTORS][8 / DOWN];
    {% endfor %}
    UNROLL for (int early = 0; early < (int)AHEAD; early++) {{ fetch("early") }}
    {% endif %}
    EACH(below, 2) {
      place_t out_places[8 / DOWN];
      const index_t own_row = first_row + below * 8 + lane / ACROSS;
      UNROLL for (int i = 0; i < 8 / DOWN; i++) LOCATE_ROW(out, out_places[i], own_row + i * DOWN);
      EACH(span, COLUMNS / SPAN) {
        LANE_BARRIER();
        stage_sums(staging, block_sums + span * SPAN_SUMS, below);
        LANE_BARRIER();
        EACH(part, PARTS) {
          const int vector = span * PARTS + part;
          const index_t column = own_first + vector * (out_WIDTH * ACROSS);
          {% if vector_inputs %}
          const int current = below * ROW_VECTORS + vector, later = current + (int)AHEAD;
          if (later < 2 * ROW_VECTORS) {{ fetch("later") }}
          {% endif %}
          VECTOR(float, out_WIDTH) values[8 / DOWN];
          UNROLL for (int i = 0; i < 8 / DOWN; i++) {
            const index_t row = own_row + i * DOWN;
            const int line = lane / ACROSS + i * DOWN, in_line = (part * ACROSS + lane % ACROSS) * (4 * out_WIDTH);
            uint words[out_WIDTH];
            JOIN(load_local_, out_WIDTH)(words, staging + line * STAGING_ROW_BYTES + in_line);
            {% for x in vector_inputs %}
            const VECTOR(float, out_WIDTH) {{ x }}_values = UNPACK(out_WIDTH, {{ x }})({{ x }}_bits[current][i]);
            {% endfor %}
            UNROLL for (int j = 0; j < out_WIDTH; j++) {
              const float term = HAS_BIAS ? bias[vector * out_WIDTH + j] : ADDEND(row, column + j);
              {% if vector_inputs %}
              LANE(float, values[i], j) = finished(as_float(words[j]), {{ "alpha" if alpha else 1 }}, term
                  {% for x in EPILOGUE.inputs.values() %}
                  , {{ ("LANE(float, %s_values, j)" if x.width > 1 else "ELEMENT(%s, row, column + j)") % x }}
                  {% endfor %});
              {% else %}
              LANE(float, values[i], j) = FINISH_WITH(term, as_float(words[j]), row, column + j);
              {% endif %}
            }
          }
          UNROLL for (int i = 0; i < 8 / DOWN; i++) WRITE_OUT(out_WIDTH, out_places[i], column, values[i]);
        }
      }
    }
{% endmacro %}
