{# What GEMM, convolution and attention use of a matrix unit. A unit's own header extends this one. It must fill the
   block `instructions`, and may replace the others with something faster. The kernel's constant UNIT_DTYPE names the
   type of the operands' elements. #}
#define LANES {{ matrix_unit.lanes }}
#define UNIT_N {{ matrix_unit.n }}
#define UNIT_LANE ((uint)get_local_id(0) % LANES)
#define A_WORDS {{ matrix_unit.a.count // 2 }}
#define B_WORDS {{ matrix_unit.b.count // 2 }}
#define C_COUNT {{ matrix_unit.c.count }}
#define round_pair pack_{{ UNIT_DTYPE }}_2

{% for fragment in ("a", "b", "c") %}
{% for axis in ("row", "column") %}
#define {{ fragment }}_{{ axis }}_SLOTS {{ matrix_unit[fragment].slots(axis) }}
{% for mapping in ("lane_position", "lane_rank", "slot_position", "element_slot") %}
INLINE uint {{ fragment }}_{{ axis }}_{{ mapping }}(const uint number) {
  uint result = 0;
  {% for term in matrix_unit[fragment][mapping](axis) %}
  result += number / {{ term.divisor }} % {{ term.size }} * {{ term.stride }};
  {% endfor %}
  return result;
}
{% endfor %}
{% endfor %}
{% endfor %}

// Where this lane's elements lie. `fragment` is a, b or c, and `axis` is row or column. See matrix_unit.py.
#define SLOTS(fragment, axis) fragment##_##axis##_SLOTS
#define LANE_AT(fragment, axis) ((int)fragment##_##axis##_lane_position(UNIT_LANE))
#define LANE_RANK(fragment, axis) ((int)fragment##_##axis##_lane_rank(UNIT_LANE))
#define SLOT_AT(fragment, axis, slot) ((int)fragment##_##axis##_slot_position(slot))
#define SLOT_OF(fragment, axis, element) ((int)fragment##_##axis##_element_slot(element))
#define ELEMENT_AT(fragment, axis, element) \
  (LANE_AT(fragment, axis) + SLOT_AT(fragment, axis, SLOT_OF(fragment, axis, element)))

// Tiles lie in local memory in lines of 32, 64 or 128 bytes. Their 16-byte chunks are permuted, so that the same
// chunk of eight lines falls into different banks.
#define SWIZZLED(byte, line_bytes) ((byte) ^ ((byte) >> 3 & ((line_bytes) - 16)))

{% block memory %}
typedef __local uchar* local_t;
#define local_address(pointer) (pointer)

{% for words in (1, 2, 4) %}
INLINE void store_local_{{ words }}(const local_t target, const uint* words) {
  UNROLL for (int i = 0; i < {{ words }}; i++) ((__local uint*)target)[i] = words[i];
}

INLINE void load_local_{{ words }}(uint* words, const local_t source) {
  UNROLL for (int i = 0; i < {{ words }}; i++) words[i] = ((__local uint*)source)[i];
}
{% endfor %}

// These fill whole words from global memory, or with zeros where the source does not exist.
INLINE void load_2_bytes(uint* words, __global const void* source, const bool exists) {
  *words = exists ? *(__global const ushort*)source : 0;
}

{% for bytes in (4, 8, 16) %}
INLINE void load_{{ bytes }}_bytes(uint* words, __global const void* source, const bool exists) {
  UNROLL for (int i = 0; i < {{ bytes // 4 }}; i++) words[i] = exists ? ((__global const uint*)source)[i] : 0;
}
{% endfor %}

// These may go on in the background. Copies are committed in groups, and awaited until `pending` groups are left.
{% for bytes in (4, 16) %}
INLINE void copy_{{ bytes }}_bytes(const local_t target, __global const void* source, const bool exists) {
  uint words[{{ bytes // 4 }}];
  load_{{ bytes }}_bytes(words, source, exists);
  store_local_{{ bytes // 4 }}(target, words);
}
{% endfor %}
#define COMMIT_COPIES()
#define AWAIT_COPIES(pending)
#define AWAIT_ALL_COPIES()
{% endblock %}

{% block fragments %}
// load_a and load_b take 16 rows and 16 k from the 16 lines at `block`, starting at `chunk` of each. A line holds a
// row, or one k if the tile is transposed. load_b fills the fragments of 16 / UNIT_N products, one after the other.
{% for fragment, rows in (("a", 16), ("b", matrix_unit.n)) %}
{% set count = matrix_unit[fragment].count %}
INLINE void load_{{ fragment }}(uint* words, const local_t block, const int line_bytes, const int chunk,
                   const bool is_transposed) {
  EACH(i, {{ 16 // rows * count }}) {
    const int row = i / {{ count }} * {{ rows }} + ELEMENT_AT({{ fragment }}, row, i % {{ count }});
    const int k = ELEMENT_AT({{ fragment }}, column, i % {{ count }});
    const int byte = (is_transposed ? k : row) * line_bytes + chunk * 16 + (is_transposed ? row : k) * 2;
    const uint bits = *(__local ushort*)(block + SWIZZLED(byte, line_bytes));
    words[i / 2] = i % 2 ? words[i / 2] | bits << 16 : bits;
  }
}
{% endfor %}
{% endblock %}

{# emulated/matrix_unit.cl says what these do. #}
{% block instructions required %}{% endblock %}
