{# Finds elements of the matrices that matrix.py describes, for each of the kernel's LAYOUTS. #}
// One axis's share of an element's address.
typedef struct {
  STRUCT_START
  index_t offset;
  index_t at0, at1, at2;  // the bounded coordinates; Mesa would keep an array in scratch memory
  int exists;  // a bool would be kept as a byte
} place_t;

#define AXIS(x, axis) x##_##axis, x##_##axis##_strides, x##_##axis##_sizes, x##_##axis##_steps
#define AXIS_PARAMETERS(axis) \
  const index_t axis, const index_t* axis##_strides, const divisor_t* axis##_sizes, const index_t* axis##_steps

// LOCATE_MATRIX declares where matrix `index` of x's batch starts, for OFFSET. A row's place holds the origin too.
#define LOCATE_MATRIX(x, index) const index_t x##_start = x##_offset + x##_batch_offset(index, AXIS(x, batch))
#define LOCATE_ROW(x, place, index) x##_locate_rows(&(place), index, AXIS(x, rows), x##_origin)
#define LOCATE_COLUMN(x, place, index) x##_locate_columns(&(place), index, AXIS(x, columns), 0)
#define EXISTS(x, row, column) ((row).exists & (column).exists & x##_is_inside(&(row), &(column), x##_bounds))
#define OFFSET(x, row, column) (x##_start + (row).offset + (column).offset)

{% for x in LAYOUTS %}
#define {{ x }}_ALONG_ROWS {{ x.along_rows | int }}
#define {{ x }}_WIDTH {{ x.width }}
{% for argument in x.absent_arguments %}
#define {{ argument }} 0
{% endfor %}

{% for axis in ("batch", "rows", "columns") %}
INLINE void {{ x }}_locate_{{ axis }}(place_t* place, index_t rest, AXIS_PARAMETERS(axis), const index_t* origin) {
  place->exists = rest < axis;
  place->offset = 0;
  {% for coordinate in x.coordinates %}
  place->at{{ coordinate }} = {% if axis == "rows" %}origin[{{ coordinate }}]{% else %}0{% endif %};
  {% endfor %}
  index_t index;
  {% for coordinate in x[axis] | reverse %}
  {% set dim = loop.revindex0 %}
  index = {% if dim %}DIVMOD(rest, axis_sizes[{{ dim - 1 }}]){% else %}rest{% endif %};
  place->offset += index * axis_strides[{{ dim }}];
  {% if coordinate is not none %}
  place->at{{ coordinate }} += index * axis_steps[{{ dim }}];
  {% endif %}
  {% endfor %}
}
{% endfor %}

INLINE index_t {{ x }}_batch_offset(const index_t index, AXIS_PARAMETERS(x_batch)) {
  place_t place;
  {{ x }}_locate_batch(&place, index, AXIS(x, batch), 0);
  return place.offset;
}

INLINE int {{ x }}_is_inside(const place_t* row, const place_t* column, const index_t* bounds) {
  int is_inside = 1;
  {% for c in x.coordinates %}
  is_inside &= (uint)(row->at{{ c }} + column->at{{ c }}) < (uint)bounds[{{ c }}];
  {% endfor %}
  return is_inside;
}
{% endfor %}
