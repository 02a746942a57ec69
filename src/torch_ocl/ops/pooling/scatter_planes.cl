{# A max pooling's gradient. A work-item owns whole planes, so it may add wherever the indices point: one plane, or a
   `strip` of an image's last `channels`. #}
{% call kernel_for_each("item") %}
{% if has_channels %}
  const long strips = (channels + strip - 1) / strip, image = item / strips, pitch = channels;
  const long first = item % strips * strip, end = MIN(first + strip, channels);
{% else %}
  const long image = item, pitch = 1, first = 0, end = 1;
{% endif %}
  __global grad_x_t* const sums = grad_x + image * inputs * pitch;
  for (long at = 0; at < inputs; at++) {
    for (long channel = first; channel < end; channel++) sums[at * pitch + channel] = 0;
  }
  for (long at = image * outputs; at < (image + 1) * outputs; at++) {
    for (long channel = first; channel < end; channel++) {
      const long chosen = indices[at * pitch + channel];
      if (chosen >= 0 && chosen < inputs) sums[chosen * pitch + channel] += LOAD(grad, at * pitch + channel);
    }
  }
{% endcall %}
