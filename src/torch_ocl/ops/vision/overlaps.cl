{# One word of a box's row of bits: which of 32 later boxes it would suppress. #}
typedef boxes_t T;
#define BOX(number) (VECTOR(boxes_t, 4))(LOAD(boxes, 4 * (number)), LOAD(boxes, 4 * (number) + 1), \
                                         LOAD(boxes, 4 * (number) + 2), LOAD(boxes, 4 * (number) + 3))
// Fused, the union would round differently from the CPU's at a threshold.
#pragma OPENCL FP_CONTRACT OFF

{% call kernel_for_each("item") %}
  // Neighbours share a word, and so read the same boxes.
  index_t word = item;
  const index_t row = DIVMOD(word, rows);
  const VECTOR(boxes_t, 4) box = BOX(first + row);
  const T area = (box.z - box.x) * (box.w - box.y);
  const index_t end = min(total, 32 * word + 32);
  uint bits = 0;
  for (index_t number = max(32 * word, first + row + 1); number < end; number++) {
    const VECTOR(boxes_t, 4) other = BOX(number);
    const T width = fmax(fmin(box.z, other.z) - fmax(box.x, other.x), 0);
    const T height = fmax(fmin(box.w, other.w) - fmax(box.y, other.y), 0);
    const T shared = width * height;
    const T joined = area + (other.z - other.x) * (other.w - other.y) - shared;
    bits |= (uint)(shared / joined > threshold) << (number & 31);
  }
  overlaps[row * words + word] = bits;
{% endcall %}
