{# A work-item filters a stretch of one channel, sample by sample: each output needs the ones before it.

   The sum has torchaudio's order. Its last term is what the output's own place held, which is zero for `lfilter`. #}
#define HELD {{ held }}
#define AHEAD 8  // samples that are loaded together, since only the arithmetic has to wait

{% call kernel_for_each("row") %}
  const index_t inputs = row * samples, outputs = row * (samples + order - 1), filter = row % channels * order;
  index_t sample = first;
{% if held %}
  x_t weight[HELD + 1], past[HELD];
  UNROLL for (int tap = 0; tap <= HELD; tap++) weight[tap] = LOAD(weights, filter + tap);
  UNROLL for (int tap = 0; tap < HELD; tap++) past[tap] = LOAD(out, outputs + sample + tap);
  for (; sample + AHEAD <= end; sample += AHEAD) {
    x_t input[AHEAD], own[AHEAD];
    UNROLL for (int step = 0; step < AHEAD; step++) {
      input[step] = LOAD(x, inputs + sample + step);
      own[step] = LOAD(out, outputs + sample + step + HELD);
    }
    UNROLL for (int step = 0; step < AHEAD; step++) {
      x_t sum = input[step];
      UNROLL for (int tap = 0; tap < HELD; tap++) sum -= past[tap] * weight[tap];
      sum -= own[step] * weight[HELD];
      UNROLL for (int tap = 1; tap < HELD; tap++) past[tap - 1] = past[tap];
      past[HELD - 1] = sum;
      STORE(out, outputs + sample + step + HELD, sum);
    }
  }
{% endif %}
  for (; sample < end; sample++) {
    x_t sum = LOAD(x, inputs + sample);
    for (index_t tap = 0; tap < order; tap++) sum -= LOAD(out, outputs + sample + tap) * LOAD(weights, filter + tap);
    STORE(out, outputs + sample + order - 1, sum);
  }
{% endcall %}
