{# Joins the parts of decoding's rows. A work-item takes one dim. #}
{% include "attention/decoding.cl" %}
{% call kernel_for_each("element") %}
  index_t batch = element;
  const index_t dim = DIVMOD(batch, width);
  const index_t flat_row = batch, first = flat_row * parts.value, end = first + parts.value;
  const index_t row = DIVMOD(batch, queries);
  const index_t head = DIVMOD(batch, heads);
  float peak = -INFINITY, total = 0, sum = 0;
  _Pragma("unroll 8") for (index_t part = first; part < end; part++) peak = fmax(peak, part_peaks[part]);
  _Pragma("unroll 8") for (index_t part = first; part < end; part++) {
    const float decay = WEIGHT(part_peaks[part], peak);
    total += decay * part_totals[part];
    sum += decay * part_sums[part * width.value + dim];
  }
  STORE(out, ROW(out, head, row) + dim, sum * INVERSE(total));
  if (dim == 0) STORE_LOGSUMEXP(flat_row, peak, total)
{% endcall %}
