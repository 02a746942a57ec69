{# ADD(type, sum, lost, term) adds to a serial sum. Where `is_long`, it feeds what rounding has `lost` into the next
   term, as Kahan does, so that the error does not grow with the length. `lost` starts as zero. #}
{% if is_long %}
#define ADD(type, sum, lost, term) { \
  const type fed = (term) + lost; \
  const type next = sum + fed; \
  lost = next - next == 0 ? fed - (next - sum) : (type)(0); \
  sum = next; \
}
{% else %}
#define ADD(type, sum, lost, term) sum += term
{% endif %}
