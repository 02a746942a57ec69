{# Joins the parts of decoding's rows. A work-item takes one dim. #}
{% include "attention/decoding.cl" %}
#define AT_ONCE {{ 16 if device.registers >= 128 else 8 }}  // parts whose loads are under way together
{% call kernel_for_each("element") %}
  index_t batch = element;
  const index_t dim = DIVMOD(batch, width);
  const index_t flat_row = batch, first = flat_row * parts.value, end = first + parts.value;
  const index_t row = DIVMOD(batch, queries);
  const index_t head = DIVMOD(batch, heads);
  float peak = -INFINITY, total = 0, sum = 0;
  for (index_t start = first; start < end; start += AT_ONCE) {
    float own_peaks[AT_ONCE], totals[AT_ONCE], sums[AT_ONCE], new_peak = peak;
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const index_t part = MIN(start + i, end - 1);
      own_peaks[i] = part_peaks[part], totals[i] = part_totals[part], sums[i] = part_sums[part * width.value + dim];
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++) new_peak = fmax(new_peak, own_peaks[i]);
    total *= WEIGHT(peak, new_peak), sum *= WEIGHT(peak, new_peak);
    peak = new_peak;
    UNROLL for (int i = 0; i < AT_ONCE; i++) if (start + i < end) {
      const float decay = WEIGHT(own_peaks[i], peak);
      total += decay * totals[i];
      sum += decay * sums[i];
    }
  }
  STORE(out, ROW(out, head, row) + dim, sum * INVERSE(total));
  if (dim == 0) STORE_LOGSUMEXP(flat_row, peak, total)
{% endcall %}
