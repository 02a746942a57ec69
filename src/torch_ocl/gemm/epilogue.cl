{# out = alpha * sum + beta * addend. Scaling has no stores and no branches, so that its loads can all be in flight. #}
{% from "kernels/atomic.cl" import atomic_sum with context %}
{% from "gemm/loaders/matrix.cl" import locate, locate_batch, exists, offset %}

{% macro prepare(slice) %}
  {{ locate_batch(OUT, slice) }}
  {% if ADDEND %}
  {{ locate_batch(ADDEND, slice) }}
  {% endif %}
{% endmacro %}

{# Sets `target` to beta * addend. #}
{% macro fetch_addend(target, row, column) %}
  {
    place_t row_place, column_place;
    {{ locate("row_place", ADDEND, "rows", 0 if addend_is == "row" else "min(%s, addend_rows - 1)" % row) }}
    {{ locate("column_place", ADDEND, "columns", 0 if addend_is == "column" else "min(%s, addend_columns - 1)" % column) }}
    const index_t at = {{ offset(ADDEND, "row_place", "column_place") }};
    {{ target }} = {{ "beta * " if beta }}LOAD(addend, {{ exists(ADDEND, "row_place", "column_place") ~ " ? at : 0" if ADDEND.coordinates else "at" }});
  }
{% endmacro %}

{# `fetched` is what fetch_addend gave earlier, if it was called. #}
{% macro scale(sum, row, column, fetched=none) %}
  {% if alpha %}
  {{ sum }} *= alpha;
  {% endif %}
  {% if fetched %}
  {{ sum }} += {{ fetched }};
  {% elif ADDEND %}
  {
    {{ T | c_type }} term;
    {{ fetch_addend("term", row, column) }}
    {{ sum }} += term;
  }
  {% endif %}
{% endmacro %}

{# Stores a vector of `width` neighbouring columns. #}
{% macro store(value, row_place, column, width) %}
  {
    place_t column_place;
    {{ locate("column_place", OUT, "columns", column) }}
    if {{ exists(OUT, row_place, "column_place") }} {
      STOREN({{ width }}, out, {{ offset(OUT, row_place, "column_place") }}, CONVERT(out_t, {{ width }})({{ value }}));
    }
  }
{% endmacro %}

{% macro finish_one(sum, matrix, row, column) %}
  {{ prepare(matrix) }}
  {{ scale(sum, row, column) }}
  place_t out_row;
  {{ locate("out_row", OUT, "rows", row) }}
  {{ store(sum, "out_row", column, 1) }}
{% endmacro %}

{% macro add_atomically(value, row_place, column) %}
  {
    place_t column_place;
    {{ locate("column_place", OUT, "columns", column) }}
    if {{ exists(OUT, row_place, "column_place") }} {
      const float b = {{ value }};
      {{ atomic_sum("out + " ~ offset(OUT, row_place, "column_place"), "float") }}
    }
  }
{% endmacro %}
