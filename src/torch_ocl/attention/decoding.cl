{# What both of decoding's kernels share. #}
typedef float real;
#define WIDTH 1
{% set is_cpu_shaped = not device.is_gpu %}
{% include "attention/exponential.cl" %}

#define ROW(tensor, head, row) \
  (batch * tensor##_strides[0] + (head) * tensor##_strides[1] + (row) * tensor##_strides[2])
#define BASE(peak) ((peak) == -INFINITY ? 0.0f : (peak))
#define WEIGHT(logit, peak) power_of_two(((logit) - BASE(peak)) * M_LOG2E_F)
#define INVERSE(total) ((total) == 0 ? 0.0f : 1 / (total))

{% if peaks is defined %}
// As flex_attention counts them: in powers of two.
#define STORE_LOGSUMEXP(at, peak, total) { \
    logsumexp[at] = (total) == 0 ? -INFINITY : (BASE(peak) + log(total)) * M_LOG2E_F; \
    peaks[at] = (peak) * M_LOG2E_F; \
  }
{% else %}
#define STORE_LOGSUMEXP(at, peak, total) { \
    const float log_total = (total) == 0 ? 0.0f : log(total), logarithm = BASE(peak) + log_total; \
    logsumexp[at] = logarithm; \
    {{ "remainder[at] = (BASE(peak) - logarithm + log_total) * M_LOG2E_F;" if remainder | default(none) }} \
  }
{% endif %}
