{# The elementwise work of a stage (layer.py), on LANES neighbouring units of one sequence.

   At step s, a sequence is at its s-th token from the start or, going the other way, from its own end. So all sequences
   start together, in both directions and in both passes. Backward takes one step more, for the first state's gradient.

   tensor                        sizes                               holds
   source, target                (2, directions, batch, pitch)       this stage's operand and the next's, by parity
   carry                         (directions, batch, hidden)         what passes between steps outside the products
   last, grad_last, grad_first   (directions, batch, width)
   the rest                      (tokens, directions, parts, units)

   The kernel has `direction`, `row`, `unit`, `step` and `V sums[PARTS]` in scope, and with several lanes their
   number, `count`. One that IS_RESIDENT keeps operands elsewhere, and defines their macros itself. #}
{% from "gemm/loaders/planes.cl" import each_piece with context %}

{% macro definitions() %}
#define PARTS {{ PARTS }}
#define LANES {{ LANES }}
typedef {{ T | c_type }} T;
typedef VECTOR({{ T | c_type }}, LANES) V;

{% if LANES == 1 %}
#define GET(x, at) LOAD(x, at)
#define PUT(x, at, value) STORE(x, at, value)
{% else %}
{% for x in program.parameters if x.kind == "tensor" and x.name != "schedule" %}
static __attribute__((noinline)) V {{ x }}_get_some(__global const {{ x }}_stored* {{ x }}, const int count) {
  V value = 0;
  {% for i in range(LANES - 1) %}
  if ({{ i }} < count) value.s{{ i }} = LOAD({{ x }}, {{ i }});
  {% endfor %}
  return value;
}
static __attribute__((noinline)) void {{ x }}_put_some(__global {{ x }}_stored* {{ x }}, const int count, V value) {
  {% for i in range(LANES - 1) %}
  if ({{ i }} < count) STORE({{ x }}, {{ i }}, value.s{{ i }});
  {% endfor %}
}
{% endfor %}
#define GET(x, at) (count == LANES ? LOADN(LANES, x, at) : x##_get_some(x + (at), count))
#define PUT(x, at, value) if (count == LANES) STOREN(LANES, x, at, value); else x##_put_some(x + (at), count, value)
{% endif %}

{% if LANES == 8 and T.itemsize == 4 %}
{% include "kernels/reduction/exp.cl" %}
INLINE V sigmoid(const V x) { return 1 / (1 + inline_exp8(-x)); }

// Near zero the quotient cancels, and the Taylor series serves.
INLINE V hyperbolic_tangent(const V x) {
  const V square = x * x;
  const V series = -1.0f / 3 + square * (2.0f / 15 + square * (-17.0f / 315 + square * (62.0f / 2835)));
  return square < 0.0625f ? x + x * square * series : 1 - 2 / (1 + inline_exp8(2 * x));
}
{% else %}
INLINE V sigmoid(const V x) { return 1 / (1 + exp(-x)); }
INLINE V hyperbolic_tangent(const V x) { return tanh(x); }
{% endif %}

#define LENGTH(row) ((index_t){{ "MIN(schedule[row], steps)" if schedule else "steps" }})
#define IS_RUNNING(row) (step < LENGTH(row) + {{ IS_BACKWARD | int }})
#define TIME(row) (direction == {{ IS_BACKWARD | int }} ? step : LENGTH(row) - 1 - step)
#define POSITION(row) ({{ "(long)schedule[batch + TIME(row)]" if schedule else "(long)TIME(row) * batch" }} + (row))
#define OPERAND_ROW(parity, row) ((((parity) & 1) * directions + direction) * batch + (row))
#define AT(part, parts) ((token * (parts) + (part)) * units + unit)
#define SAVED_AT(part) AT(part, {{ SAVED }})
#define SAVED(part) OF_TOKEN(saved, part, {{ SAVED }})
{% if IS_RESIDENT is not defined %}
#define OF_TOKEN(x, part, parts) GET(x, AT(part, parts))
#define BIAS(part) GET(bias, (direction * PARTS + (part)) * units + unit)
#define CARRY GET(carry, own)
#define SET_CARRY(value) PUT(carry, own, value)
#define OPERAND_BEFORE GET(target, OPERAND_ROW(step, row) * target_pitch + unit)
#define PASS_ON(part, value) \
  PUT(target, OPERAND_ROW(step + {{ IS_LAST_STAGE | int }}, row) * target_pitch + (part) * units + unit, value)
{% endif %}
{% endmacro %}

{# Hands a value to the next product. #}
{% macro pass_on(value, part=0) %}
    PASS_ON({{ part }}, {{ value }});
  {% if PLANES %}
    {
      V left = {{ value }};
      const index_t at = OPERAND_ROW(0, row) * target_pitch + {{ part }} * units + unit;
      {% call(plane) each_piece("target_planes", PLANES, LANES) %}
      PUT(target_planes, at + {{ plane }} * plane_stride, DECODE(LANES, target_planes)(piece));
      {% endcall %}
    }
  {% endif %}
{% endmacro %}

{% macro forward() %}
  {% if HAS_GATES %}
    V x[PARTS];
    UNROLL for (int part = 0; part < PARTS; part++) {
      x[part] = OF_TOKEN(inputs, part, PARTS);
    {% if bias %}
      sums[part] += BIAS(part);
    {% endif %}
    }
  {% endif %}
  {% if not HAS_GATES %}
    const V h = sums[0];
  {% elif MODE == "lstm" %}
    const V input = sigmoid(x[0] + sums[0]);
    const V forget = sigmoid(x[1] + sums[1]);
    const V candidate = hyperbolic_tangent(x[2] + sums[2]);
    const V output = sigmoid(x[3] + sums[3]);
    const V old = CARRY;
    const V c = forget * old + input * candidate;
    const V h = output * hyperbolic_tangent(c);
    SET_CARRY(c);
  {% elif MODE == "gru" %}
    const V reset = sigmoid(x[0] + sums[0]);
    const V update = sigmoid(x[1] + sums[1]);
    const V candidate = hyperbolic_tangent(x[2] + reset * sums[2]);
    const V h = candidate + update * (CARRY - candidate);
    SET_CARRY(h);
  {% elif MODE == "rnn_tanh" %}
    const V h = hyperbolic_tangent(x[0] + sums[0]);
  {% else %}
    const V h = x[0] + sums[0] < 0 ? (V)0 : x[0] + sums[0];
  {% endif %}
  {% if HAS_GATES and saved %}
    {% set values = {
      "lstm": ("input", "forget", "candidate", "output", "old", "h"),
      "gru": ("reset", "update", "candidate", "sums[2]"),
    }.get(MODE, ("h",)) %}
    {% for value in values[:SAVED] %}
    PUT(saved, SAVED_AT({{ loop.index0 }}), {{ value }});
    {% endfor %}
  {% endif %}
  {% if HAS_STATE %}
    {% if previous %}
    const V before = OPERAND_BEFORE;
    PUT(previous, AT(0, 1), before);
    {% endif %}
    PUT(out, AT(0, 1), h);
    if (step == length - 1) {
      PUT(last, own, h);
    }
  {% endif %}
  {{ pass_on("h") }}
{% endmacro %}

{% macro backward() %}
    const V grad_h = {{ "grad_state + OF_TOKEN(grad_out, 0, 1)" if HAS_STATE else "sums[0]" }};
  {% if not HAS_GATES %}
    PUT(grad_projected, AT(0, 1), grad_h);
    {{ pass_on("grad_h") }}
  {% else %}
    V grads[{{ GATES }}];
    {% if MODE == "lstm" %}
    const V input = SAVED(0);
    const V forget = SAVED(1);
    const V candidate = SAVED(2);
    const V output = SAVED(3);
    const V old = SAVED(4);
    const V tanh_c = hyperbolic_tangent(forget * old + input * candidate);
    const V grad_c = CARRY + grad_h * output * (1 - tanh_c * tanh_c);
    grads[0] = grad_c * candidate * input * (1 - input);
    grads[1] = grad_c * old * forget * (1 - forget);
    grads[2] = grad_c * input * (1 - candidate * candidate);
    grads[3] = grad_h * tanh_c * output * (1 - output);
    SET_CARRY(grad_c * forget);
    {% elif MODE == "gru" %}
    const V reset = SAVED(0);
    const V update = SAVED(1);
    const V candidate = SAVED(2);
    const V grad_candidate = grad_h * (1 - update) * (1 - candidate * candidate);
    grads[0] = grad_candidate * SAVED(3) * reset * (1 - reset);
    grads[1] = grad_h * (OF_TOKEN(previous, 0, 1) - candidate) * update * (1 - update);
    grads[2] = grad_candidate * reset;
    SET_CARRY(grad_h * update);
    PUT(grad_inputs, AT(0, 3), grads[0]);
    PUT(grad_inputs, AT(1, 3), grads[1]);
    PUT(grad_inputs, AT(2, 3), grad_candidate);
    {% else %}
    const V h = SAVED(0);
    grads[0] = {{ "grad_h * (1 - h * h)" if MODE == "rnn_tanh" else "h <= 0 ? (V)0 : grad_h" }};
    {% endif %}
    UNROLL for (int gate = 0; gate < {{ GATES }}; gate++) {
      PUT(grad_sums, AT(gate, {{ GATES }}), grads[gate]);
      {{ pass_on("grads[gate]", "gate") }}
    }
  {% endif %}
{% endmacro %}

{% macro cell() %}
  const index_t length = LENGTH(row);
  const index_t own = (direction * batch + row) * units + unit;
  {% if IS_BACKWARD and HAS_STATE %}
  const V grad_state = step ? sums[0]{{ " + CARRY" if MODE == "gru" }} : GET(grad_last, own);
  if (step == length) {
    PUT(grad_first, own, grad_state);
  }
  {% endif %}
  if (step < length) {
    const long position = POSITION(row);
    const long token = position * directions + direction;
    if ((ulong)position < (ulong)tokens) {
{{ backward() if IS_BACKWARD else forward() }}
    }
  }
{% endmacro %}
