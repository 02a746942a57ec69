{# A user's kernel. Its header and source are values here, so Jinja leaves their text alone. #}
{% set tensor_names = variant.tensors + variant.definition.outputs %}
{% for name in tensor_names %}
{% set slot = loop.index0 %}
{% for suffix in ("t", "stored", "decode", "encode", "packing", "unpack", "pack") %}
#define {{ name }}_{{ suffix }} ocl_tensor{{ slot }}_{{ suffix }}
{% endfor %}
{% endfor %}
{% set constants %}
{% for name, literal in variant.constants %}
#define {{ name }} {{ literal }}
{% endfor %}
{% endset %}
{{ constants }}
#line 1 "header"
{{ variant.definition.header }}

#line 1 "generated"
{% for name, _ in variant.constants %}
#undef {{ name }}
{% endfor %}
{% call kernel() %}
{% if ocl_items %}
  // The launch is rounded up to whole work-groups, which the user's code must not notice.
  if (get_global_id(0) >= ocl_items[0] || get_global_id(1) >= ocl_items[1] || get_global_id(2) >= ocl_items[2]) return;
  #undef get_global_size
  #define get_global_size(dim) ((size_t)ocl_items[dim])
{% endif %}
{% for name in tensor_names %}
  {% set slot = loop.index0 %}
  __global {{ "const " if name in variant.tensors }}{{ name }}_stored* const {{ name }} = ocl_tensor{{ slot }};
  const index_t {{ name }}_numel = ocl_numel{{ slot }};
  #define {{ name }}_sizes ocl_sizes{{ slot }}
  #define {{ name }}_strides ocl_strides{{ slot }}
{% endfor %}
{% for number in program.parameters | selectattr("kind", "eq", "number") %}
  const {{ number.dtype.value }} {{ variant.numbers[loop.index0] }} = {{ number }};
{% endfor %}
{{ constants }}
#line 1 "source"
{{ variant.definition.source }}

{% endcall %}
