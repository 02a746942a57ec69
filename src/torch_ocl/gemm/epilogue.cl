{# What epilogue.py describes. FINISH has no stores and no branches, so that its loads can all be in flight. #}
{% from "kernels/atomic.cl" import atomic_sum with context %}
{% if EPILOGUE.library %}
{% with functions = EPILOGUE.library.functions %}{% include EPILOGUE.library.template %}{% endwith %}
{% endif %}
typedef {{ T | c_type }} T;

// An element of a matrix that the epilogue reads. Past the edge, it gives one that is never stored.
#define ELEMENT(x, row, column) \
  LOAD(x, x##_element(row, column, x##_start, AXIS(x, rows), AXIS(x, columns), x##_origin, x##_bounds))

{% set least = "min" if device.is_gpu else "MIN" %}
{% for x in EPILOGUE.reads %}
INLINE index_t {{ x }}_element(const index_t row, const index_t column, const index_t x_start, AXIS_PARAMETERS(x_rows),
                               AXIS_PARAMETERS(x_columns), const index_t* origin, const index_t* bounds) {
  place_t row_place, column_place;
  {{ x }}_locate_rows(&row_place, {{ 0 if x.broadcast == "rows" else least ~ "(row, x_rows - 1)" }},
                      AXIS(x, rows), origin);
  {{ x }}_locate_columns(&column_place, {{ 0 if x.broadcast == "columns" else least ~ "(column, x_columns - 1)" }},
                         AXIS(x, columns), 0);
  {% if x.coordinates %}
  if (!{{ x }}_is_inside(&row_place, &column_place, bounds)) return 0;
  {% endif %}
  return OFFSET(x, row_place, column_place);
}
{% endfor %}

#define LOCATE_RESULT(index) {% for x in EPILOGUE.reads %}LOCATE_MATRIX({{ x }}, index); {% endfor +%} \
  LOCATE_MATRIX(out, index)

INLINE T finished(T y, const T alpha, const T term{{ ", T twin" if twin is defined }}
                  {%- for name in EPILOGUE.inputs %}, const T {{ name }}{% endfor %}) {
  {% if alpha %}
  y *= alpha;
  {% endif %}
  {% if EPILOGUE.addend %}
  y += term;
  {% endif %}
  {{ EPILOGUE.statements }}
  return y;
}

{% if EPILOGUE.addend %}
#define ADDEND(row, column) ({{ "beta * " if beta }}ELEMENT(addend, row, column))
{% else %}
#define ADDEND(row, column) 0
{% endif %}
// A bias can be fetched once for many rows, and given as `term`.
#define HAS_BIAS {{ (EPILOGUE.addend and EPILOGUE.addend.broadcast == "rows") | int }}
#define FINISH_WITH(term, sum, row, column) \
  finished(sum, {{ "alpha" if alpha else 1 }}, term{{ ", twin_sum" if twin is defined }} \
  {% for x in EPILOGUE.inputs.values() %}, ELEMENT({{ x }}, row, column){% endfor %})
#define FINISH(sum, row, column) FINISH_WITH(ADDEND(row, column), sum, row, column)

{% if EPILOGUE.is_atomic %}
INLINE void add_to(__global float* target, const float b) {
  {{ atomic_sum("target", "float") }}
}
#define PUT(n, at, value) add_to(out + (at), value)
{% else %}
#define PUT(n, at, value) STOREN(n, out, at, CONVERT(out_t, n)(value))
{% endif %}

// Writes a vector of `n` neighbouring columns, if they exist.
#define WRITE_OUT(n, row_place, column, value) { \
    place_t column_place; \
    LOCATE_COLUMN(out, column_place, column); \
    if (EXISTS(out, row_place, column_place)) PUT(n, OFFSET(out, row_place, column_place), value); \
  }

// All of the above, for a work-item with a single sum.
#define FINISH_ONE(sum, matrix, row, column) { \
    LOCATE_RESULT(matrix); \
    const T result = FINISH(sum, row, column); \
    place_t out_row; \
    LOCATE_ROW(out, out_row, row); \
    WRITE_OUT(1, out_row, column, result); \
  }
