{# Each sample's loss and weight; or, given `grad`, the gradient of its one score that counts. #}
{% call kernel_for_each("sample") %}
  const long label = target[sample * target_stride];
  const bool counts = label != ignored && label >= 0 && label < classes;
  if (!counts && label != ignored) RAISE(out_of_bounds);
  index_t rest = sample;
  const index_t column = DIVMOD(rest, width);
  const index_t row = DIVMOD(rest, height);
  const long at = rest * strides[0] + label * strides[1] + row * strides[2] + column * strides[3];
  const scores_t factor = counts ? {{ "LOAD(weight, label * weight_stride)" if weight else 1 }} : 0;
{% if grad %}
  const scores_t share = LOAD(grad, sample * grad_stride){{ " / LOAD(total_weight, 0)" if total_weight }};
  if (counts) STORE(scores, at, -share * factor);
{% else %}
  STORE(losses, sample, counts ? -LOAD(scores, at) * factor : 0);
  {% if weights %}
  STORE(weights, sample, factor);
  {% endif %}
{% endif %}
{% endcall %}
