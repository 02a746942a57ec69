{# PTX that several of NVIDIA's cores use. #}

{# Declares `<name>_load`, which fills whole registers or zeroes them. It is predicated: a branch for each load would
   keep them from being in flight together. #}
{% macro declare_load(name, bytes) %}
{% set words = [1, bytes // 4] | max %}
{% set registers = "%0" if words == 1 else "{" ~ ["%0", "%1", "%2", "%3"][:words] | join(", ") ~ "}" %}
INLINE void {{ name }}_load(uint* words, __global const {{ name }}_stored* source, const bool exists) {
  UNROLL for (int i = 0; i < {{ words }}; i++) words[i] = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %{{ words + 1 }}, 0; "
               "@p ld.global.nc{{ ".v%d" % words if words > 1 }}.u{{ 16 if bytes == 2 else 32 }} {{ registers }}, [%{{ words }}];}"
               : {% for i in range(words) %}"+r"(words[{{ i }}]){{ ", " if not loop.last }}{% endfor %} : "l"((ulong)source), "r"((int)exists));
}
{% endmacro %}

{# c += a block of 16 rows and 16 k, times one of 8 rows. #}
{% macro declare_multiply(element) %}
INLINE void multiply(float* c, const uint4 a, const uint2 b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{{ element }}.{{ element }}.f32 "
               {% raw %}"{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"{% endraw +%}
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
{% endmacro %}
