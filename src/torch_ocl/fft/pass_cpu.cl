{# A work-item transforms `share` lines, one in each lane at a time. The stages decimate in frequency and in place, so
   the results lie with their digits reversed. #}
{% import "fft/ends.cl" as ends with context %}
{{ ends.functions() }}

#define BROADCAST(table, at) ((C)((T)table[0][at], (T)table[1][at]))
typedef real_t table_t[2][{{ longest + lanes }}];

// The first `count` roots of order n.
static void tabulate(table_t table, const int count, const int n, const real_t step) {
  for (int k = 0; k < count; k += {{ lanes }}) {
    const C roots = root(k + (I)({{ range(lanes) | join(", ") }}), n, step);
    {% for lane in range(lanes) %}
    table[0][k + {{ lane }}] = roots.lo.s{{ lane }}, table[1][k + {{ lane }}] = roots.hi.s{{ lane }};
    {% endfor %}
  }
}

{% for radix, _ in butterflies %}
static void stage{{ radix }}(C* data, const table_t twiddles, const int blocks, const int gap) {
  for (int block = 0; block < blocks; block++, data += {{ radix }} * gap) {
    for (int j = 0; j < gap; j++) {
      {% for n in range(radix) %}
      C v{{ n }} = data[j + {{ n }} * gap];
      {% endfor %}
      butterfly{{ radix }}({% for n in range(radix) %}&v{{ n }}{{ ", " if not loop.last }}{% endfor %});
      if (j) {
        {% for n in range(1, radix) %}
        v{{ n }} = multiply(v{{ n }}, BROADCAST(twiddles, {{ n }} * j * blocks));
        {% endfor %}
      }
      {% for n in range(radix) %}
      data[j + {{ n }} * gap] = v{{ n }};
      {% endfor %}
    }
  }
}
{% endfor %}

{% call kernel() %}
  C data[{{ longest }}];
  table_t twiddles;
  tabulate(twiddles, length, length, line_step);
  {% if writes == "folded" %}
  table_t folds;
  tabulate(folds, length / 2 + 1, 2 * length, fold_step);
  {% endif %}
  short places[{{ longest }}];  // of each frequency in `data`
  places[0] = 0;
  for (int stage = 0, blocks = 1; stage < stages; blocks *= radices[stage++]) {
    const int gap = length / (blocks * radices[stage]);
    for (int k = blocks; k < blocks * radices[stage]; k++) places[k] = places[k - blocks] + gap;
  }

  const index_t start = get_group_id(0) * share;
  for (index_t first = start; first < MIN(start + share, lines); first += {{ lanes }}) {
    // Spare lanes repeat the last line.
    I source_lines, target_lines, line_columns, phases;
    {% for lane in range(lanes) %}
    {
      const index_t line = MIN(first + {{ lane }}, lines - 1);
      {{ ends.locate("line") }}
      source_lines.s{{ lane }} = source_line, target_lines.s{{ lane }} = target_line;
      line_columns.s{{ lane }} = column, phases.s{{ lane }} = phase;
    }
    {% endfor %}
    const I source_line = source_lines, target_line = target_lines, column = line_columns, phase = phases;

    for (int position = 0; position < length; position++) {{ ends.read("data[position]", "position") }}
    for (int stage = 0, blocks = 1; stage < stages; blocks *= radices[stage++]) {
      switch (radices[stage]) {
        {% for radix, _ in butterflies %}
        case {{ radix }}: stage{{ radix }}(data, twiddles, blocks, length / (blocks * {{ radix }})); break;
        {% endfor %}
      }
    }
    {% if writes == "folded" %}
    for (int frequency = 0; 2 * frequency <= length; frequency++) {
      const int mirror = frequency ? length - frequency : 0;
      {{ ends.unfold("data[places[frequency]]", "data[places[mirror]]", "frequency", "BROADCAST(folds, frequency)") }}
    }
    {% else %}
    for (int frequency = 0; frequency < length; frequency++) {{ ends.write("data[places[frequency]]", "frequency") }}
    {% endif %}
  }
{% endcall %}
