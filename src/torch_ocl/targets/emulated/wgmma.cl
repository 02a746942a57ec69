{# nvidia/wgmma.cl's products, for lines of 128 bytes. Its barriers need warps that run on their own, and are absent. #}
#define DECLARE_WGMMA_UNIT DECLARE_UNIT
#define LIMIT_REGISTERS(count)
#define PUBLISH_COPIES()
#define BEGIN_PRODUCTS()
#define COMMIT_PRODUCTS()
#define AWAIT_PRODUCTS(pending)
#define PIN(value)
#define PIN_BITS(value)
#define same_in_warp(value) (value)
#define DESCRIPTOR_LOW(unit, address, slab_bytes) ((uint)((address) - (unit)) >> 4 | (slab_bytes) >> 4 << 16)
#define DESCRIPTOR_HIGH(line_bytes) (8u * (line_bytes) >> 4)

INLINE float described(const unit_t unit, const ulong descriptor, const int line, const int position) {
  const uint start = descriptor & 0x3fff, slab_step = descriptor >> 16 & 0x3fff, group_step = descriptor >> 32 & 0x3fff;
  const uint chunk = start + position / 64 * slab_step + line / 8 * group_step;
  const uint byte = chunk * 16 + line % 8 * 128 + position % 64 * 2;
  return VALUE(*(__local ushort*)(unit + SWIZZLED(byte, 128)));
}

{% for form in wgmma_forms | default(()) %}
INLINE void {{ form.name }}(const unit_t unit, float* c, const {{ "uint*" if form.a == "registers" else "ulong" }} a,
                            const ulong b, const bool adds) {
  {% if form.a == "registers" %}
  show_a(unit, a);
  BARRIER();
  {% endif %}
  EACH(i, {{ form.columns // 2 }}) {
    const int row = ELEMENT_AT(c, row, i % C_COUNT), column = i / C_COUNT * 8 + ELEMENT_AT(c, column, i % C_COUNT);
    float sum = 0;
    EACH(k, 16) {
      {% if form.a == "registers" %}
      const float left = VALUE(SHOWN(unit)[row][k]);
      {% else %}
      const float left = described(unit, a, (uint)get_local_id(0) / LANES % 4 * 16 + row, k);
      {% endif %}
      sum += left * described(unit, b, {{ "k, column" if form.b == "transposed" else "column, k" }});
    }
    c[i] = adds ? c[i] + sum : sum;
  }
}
{% endfor %}
