{# Reports one element, whichever, that differs or is not a number. #}
{% call kernel_for_each("item") %}
  if (!(fabs(LOAD(result, item) - LOAD(trusted, item)) <= tolerance)) *report = item;
{% endcall %}
