{# A work-group makes `tile` pixels of one row.

   To resample, its work-items first filter down one source column each, so that they read side by side, and leave
   the sums in local memory. Then each filters across for one output pixel:

       row_taps x CHUNK source pixels  ->  line[3][CHUNK]  ->  tile outputs

   Colours are clamped before they are filtered, as if the whole frame had been converted first. #}
#define GROUP {{ local_size[0] }}
#define CHUNK (3 * GROUP)

#define SAMPLE(c, y, x) samples[origins[c] + (y) * pitches[c] + (x) * steps[c]]
#define PIXEL(y, x) \
  (float4)(SAMPLE(0, y, x), SAMPLE(1, (y) >> shift_y, (x) >> shift_x), SAMPLE(2, (y) >> shift_y, (x) >> shift_x), 1.0f)

INLINE float3 to_rgb(const float4 pixel, const float4 red, const float4 green, const float4 blue) {
  return clamp((float3)(dot(pixel, red), dot(pixel, green), dot(pixel, blue)), 0.0f, 1.0f);
}

{% call kernel() %}
  const float4 red = vload4(0, colour), green = vload4(1, colour), blue = vload4(2, colour);
  const index_t item = get_local_id(0);
  const index_t row = get_group_id(1);
  const index_t first_column = get_group_id(0) * tile;
  const index_t column = first_column + item;
  const bool has_output = item < tile && column < columns;
{% if resamples %}
  __local float line[3][CHUNK];
  const index_t top = row_starts[row];
  const index_t start = has_output ? column_starts[column] : 0;
  const index_t end = column_starts[min(first_column + tile, columns) - 1] + column_taps;
  float3 rgb = 0.0f;
  for (index_t chunk = column_starts[first_column]; chunk < end; chunk += CHUNK) {
    const index_t chunk_end = min(chunk + CHUNK, end);
    for (index_t x = chunk + item; x < chunk_end; x += GROUP) {
      float3 sum = 0.0f;
      for (index_t tap = 0; tap < row_taps; tap++) {
        sum += row_weights[row * row_taps + tap] * to_rgb(PIXEL(top + tap, x), red, green, blue);
      }
      line[0][x - chunk] = sum.x;
      line[1][x - chunk] = sum.y;
      line[2][x - chunk] = sum.z;
    }
    BARRIER();
    const index_t stop = has_output ? min(start + column_taps, chunk_end) : 0;
    for (index_t x = max(start, chunk); x < stop; x++) {
      const float3 sum = (float3)(line[0][x - chunk], line[1][x - chunk], line[2][x - chunk]);
      rgb += column_weights[column * padded_taps + x - start] * sum;
    }
    BARRIER();
  }
  if (!has_output) return;
{% else %}
  if (!has_output) return;
  const float3 rgb = to_rgb(PIXEL(top + row, left + column), red, green, blue);
{% endif %}
  const index_t at = out_origin + row * row_stride + column * column_stride;
  out[at] = rgb.x * colour[12] + colour[15];
  out[at + 1] = rgb.y * colour[13] + colour[16];
  out[at + 2] = rgb.z * colour[14] + colour[17];
{% endcall %}
