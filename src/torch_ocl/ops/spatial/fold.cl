{# Sums sliding windows back onto one axis. Tap `t` of window `w` lies at `w * step + t * dilation - padding`. #}
{% from "kernels/strided.cl" import locate %}
{% include "kernels/summation.cl" %}
{% call kernel_for_each("element") %}
  {{ locate("element", sizes.length, ("source", "position")) }}
  const index_t position = position_at + padding;
  const index_t reach = (taps - 1) * dilation.value;
  const index_t first = position > reach ? DIVIDE(position - reach - 1, step) + 1 : 0;
  const index_t end = min(windows, (index_t)DIVIDE(position, step) + 1);
  source_t sum = 0, lost = 0;
  for (index_t window = first; window < end; window++) {
    index_t tap = position - window * step.value;
    if (DIVMOD(tap, dilation) != 0) continue;
    ADD(source_t, sum, lost, LOAD(source, source_at + window * window_stride + tap * tap_stride));
  }
  STORE(out, element, sum);
{% endcall %}
