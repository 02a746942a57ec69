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
#define FROM_LANE(fragment, axis, element) SLOT_AT(fragment, axis, SLOT_OF(fragment, axis, element))
#define ELEMENT_AT(fragment, axis, element) (LANE_AT(fragment, axis) + FROM_LANE(fragment, axis, element))

{% block sums %}
#define SCALE_SUMS(c, factor) EACH(element, C_COUNT) (c)[element] *= (factor)
{% endblock %}

{% block hoisting %}
// The value, hidden from a compiler that would keep all that follows from it in registers throughout a loop.
#define UNHOISTED(value) (value)
// Keeps a compiler from putting off a product until its use, while its operands wait in registers.
#define COMPUTE_NOW(sum)
{% endblock %}

{% block swizzle %}
// Tiles lie in local memory in lines of 32, 64 or 128 bytes. Their 16-byte chunks are permuted, so that the same
// chunk of eight lines falls into different banks.
#define SWIZZLED(byte, line_bytes) ((byte) ^ ((byte) >> 3 & ((line_bytes) - 16)))
#define CHUNK_AT(line, chunk) ((line) * 128 + (((chunk) ^ ((line) & 7)) << 4))  // the same, for lines of 128 bytes
{% endblock %}

{% block memory %}
typedef __local uchar* local_t;
#define local_address(pointer) (pointer)

// Between an array in registers and a vector.
#define GATHERED(n, type, array) (VECTOR(type, n))(JOIN(ELEMENTS_, n)(array))
#define SCATTER(n, type, array, vector) { const VECTOR(type, n) whole = vector; JOIN(SCATTER_, n)(array, whole); }
#define ELEMENTS_1(array) (array)[0]
#define SCATTER_1(array, vector) (array)[0] = vector
{% for n, half in ((2, 1), (4, 2), (8, 4)) %}
#define ELEMENTS_{{ n }}(array) ELEMENTS_{{ half }}(array), ELEMENTS_{{ half }}(array + {{ half }})
#define SCATTER_{{ n }}(array, vector) \
  SCATTER_{{ half }}(array, vector.lo), SCATTER_{{ half }}(array + {{ half }}, vector.hi)
{% endfor %}

{% for words in (1, 2, 4) %}
INLINE void store_local_{{ words }}(const local_t target, const uint* words) {
  *(__local VECTOR(uint, {{ words }})*)target = GATHERED({{ words }}, uint, words);
}

INLINE void load_local_{{ words }}(uint* words, const local_t source) {
  SCATTER({{ words }}, uint, words, *(__local VECTOR(uint, {{ words }})*)source);
}
{% endfor %}

// These fill whole words from global memory, or with zeros where the source does not exist.
INLINE void load_2_bytes(uint* words, __global const void* source, const bool exists) {
  *words = exists ? *(__global const ushort*)source : 0;
}

{% for bytes in (4, 8, 16) %}
INLINE void load_{{ bytes }}_bytes(uint* words, __global const void* source, const bool exists) {
  VECTOR(uint, {{ bytes // 4 }}) vector = 0;
  if (exists) vector = READ({{ bytes // 4 }}, uint, source);
  SCATTER({{ bytes // 4 }}, uint, words, vector);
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
// Swizzling is linear in the bits, so a lane needs at most eight addresses, and constant offsets from them.
INLINE local_t element_address(const local_t block, const int line_bytes, const uint lane_byte, const uint own_byte) {
  const uint own = SWIZZLED(own_byte, line_bytes);
  return block + (SWIZZLED(lane_byte, line_bytes) ^ own % 128) + own / 128 * 128;
}

// load_a and load_b take 16 rows and 16 k from the 16 lines at `block`, starting at `chunk` of each. A line holds a
// row, or one k if the tile is transposed. load_b fills the fragments of 16 / UNIT_N products, one after the other.
{% for fragment, rows in (("a", 16), ("b", matrix_unit.n)) %}
{% set count, run = matrix_unit[fragment].count, [8, matrix_unit[fragment].run] | min %}
INLINE void load_{{ fragment }}(uint* words, const local_t block, const int line_bytes, const int chunk,
                   const bool is_transposed) {
  const int row_bytes = is_transposed ? 2 : line_bytes, k_bytes = is_transposed ? line_bytes : 2;
  const int lane_byte = LANE_AT({{ fragment }}, row) * row_bytes + LANE_AT({{ fragment }}, column) * k_bytes;
  EACH(i, {{ 16 // rows * count }}) {
    const int row = i / {{ count }} * {{ rows }} + FROM_LANE({{ fragment }}, row, i % {{ count }});
    const int k = FROM_LANE({{ fragment }}, column, i % {{ count }});
    const local_t source = element_address(block, line_bytes, lane_byte, chunk * 16 + row * row_bytes + k * k_bytes);
    if (is_transposed || {{ run }} == 1) {
      const ushort bits = *(__local ushort*)source;
      words[i / 2] = as_uint(i % 2 ? (ushort2)((ushort)words[i / 2], bits) : (ushort2)(bits, 0));
    } else if (i % {{ run }} == 0) {
      load_local_{{ [1, run // 2] | max }}(words + i / 2, source);
    }
  }
}
{% endfor %}
{% endblock %}

{# emulated/matrix_unit.cl says what these do. #}
{% block instructions required %}{% endblock %}
