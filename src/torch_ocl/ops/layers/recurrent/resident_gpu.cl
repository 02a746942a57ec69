{# A work-group takes one sequence through all its steps. The weight stays in registers, and the state in local memory.

   SLICES neighbouring work-items share a unit's k, in vectors of 4. Then the first `units` work-items add up the
   slices and do the cells. What a cell reads from global memory was asked for a step earlier. #}
{% from "ops/layers/recurrent/cell.cl" import cell, definitions with context %}
{{ definitions() }}
#define ITEMS {{ local_size[0] }}
#define SLICES {{ SLICES }}
#define VECTORS {{ VECTORS }}
#define CHAINS (PARTS == 1 ? 4 : 1)  // a lone sum would wait for each of its own additions
typedef VECTOR({{ T | c_type }}, 4) T4;

{% set reads = ({"grad_out": 1, "saved": SAVED, "previous": (MODE == "gru") | int} if IS_BACKWARD
                else {"inputs": PARTS}).items() | selectattr(1) | list %}
#define OF_TOKEN(x, part, parts) DECODE(1, x)(x##_ahead[part])
#define BIAS(part) biases[part]
#define CARRY carry
#define SET_CARRY(value) carry = (value)
#define OPERAND_BEFORE operand[unit]
#define PASS_ON(part, value) operand[(part) * units + unit] = DECODE(1, weight)(ENCODE(1, weight)(value))

{% macro fetch(next) %}
      if ({{ next }} < LENGTH(row)) {
        const index_t later = {{ next }}, step = later;
        const long token = MIN((ulong)POSITION(row), (ulong)tokens - 1) * directions + direction;
        {% for x, parts in reads %}
        UNROLL for (int part = 0; part < {{ parts }}; part++) {{ x }}_ahead[part] = {{ x }}[AT(part, {{ parts }})];
        {% endfor %}
      }
{% endmacro %}

{% call kernel() %}
  __local T operand[4 * VECTORS * SLICES] __attribute__((aligned(32)));
  __local T shared[PARTS][SLICES][(ITEMS / SLICES + 31) / 32 * 32 + MAX(1, 32 / SLICES)];  // padded against conflicts
  const int unit = get_local_id(0) % ITEMS, slice = unit % SLICES, column = unit / SLICES;
  const index_t row = (index_t)get_group_id(0) % batch, direction = (index_t)get_group_id(0) / batch;
  const index_t first_at = (direction * batch + row) * units;

  T weights[PARTS][4 * VECTORS];
  UNROLL for (int part = 0; part < PARTS; part++) {
    const index_t start = direction * strides[0] + (part * units + MIN(column, units - 1)) * strides[1];
    UNROLL for (int i = 0; i < 4 * VECTORS; i++) {
      const int k = 4 * (i / 4 * SLICES + slice) + i % 4;
      weights[part][i] = k < depth ? LOAD(weight, start + k * strides[2]) : 0;
    }
  }
  for (int k = unit; k < 4 * VECTORS * SLICES; k += ITEMS) {
    operand[k] = {{ "k < depth ? LOAD(first, first_at + k) : " if first }}0;
  }
  T carry = 0, biases[PARTS];
  {% for x, parts in reads %}
  {{ x }}_stored {{ x }}_ahead[{{ parts }}];
  {% endfor %}
  if (unit < units) {
    {% if first_carry %}
    carry = LOAD(first_carry, first_at + unit);
    {% endif %}
    {% if bias %}
    UNROLL for (int part = 0; part < PARTS; part++) {
      biases[part] = LOAD(bias, (direction * PARTS + part) * units + unit);
    }
    {% endif %}
    {{ fetch("0") }}
  }

  const index_t end = LENGTH(row) + {{ IS_BACKWARD | int }};
  for (index_t step = 0; step < end; step++) {
    BARRIER();
    T own_sums[PARTS][CHAINS];
    UNROLL for (int i = 0; i < PARTS * CHAINS; i++) own_sums[i / CHAINS][i % CHAINS] = 0;
    UNROLL for (int i = 0; i < VECTORS; i++) {
      const T4 factors = ((__local const T4*)operand)[i * SLICES + slice];
      UNROLL for (int part = 0; part < PARTS; part++) {
        {% for j in range(4) %}
        own_sums[part][{{ j }} % CHAINS] += factors.s{{ j }} * weights[part][4 * i + {{ j }}];
        {% endfor %}
      }
    }
    UNROLL for (int part = 0; part < PARTS; part++) {
      UNROLL for (int i = 1; i < CHAINS; i++) own_sums[part][0] += own_sums[part][i];
      shared[part][slice][column] = own_sums[part][0];
    }
    BARRIER();
    if (unit < units) {
      V sums[PARTS];
      UNROLL for (int part = 0; part < PARTS; part++) {
        sums[part] = shared[part][0][unit];
        UNROLL for (int i = 1; i < SLICES; i++) sums[part] += shared[part][i][unit];
      }
      {{ cell() }}
      {{ fetch("step + 1") }}
    }
  }
  {% if last_carry %}
  if (unit < units) STORE(last_carry, first_at + unit, carry);
  {% endif %}
{% endcall %}
