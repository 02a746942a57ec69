{# In each step a work-group copies a stretch of its rows' bytes to local memory, in aligned 16-byte words. Each lane
   then decodes one chunk of each of its team's rows, and multiplies it by the chunk of x in its registers.
   With a twin, the second half of a team's rows are the twin's. #}
{% from "kernels/batch.cl" import batchable_kernel with context %}
{% include "gemm/loaders/matrix.cl" %}
{% include "gemm/epilogue.cl" %}
{% include "gemm/packed/decoding.cl" %}
#define LANES {{ TILING.lanes }}
#define TEAMS {{ TILING.teams }}
#define ROWS {{ TILING.rows }}
#define X_ROWS {{ X_ROWS }}
#define OWN_ROWS (ROWS / {{ 2 if twin is defined else 1 }})  // of one weight
#define ROW_WORDS {{ ROW_WORDS }}
#define STEP_BYTES (LANES / BLOCK_CHUNKS * BLOCK_BYTES)
#define COPIERS (LANES / ROWS)  // the lanes that copy one row
#define COPIES ((ROW_WORDS + COPIERS - 1) / COPIERS)
{# Compilers hold all that an unrolled loop reads at once, so where registers are few, a chunk's runs take turns. #}
{% set keeps_chunk = X_ROWS == 1 and device.registers >= 128 %}
{% set unrolls_runs = keeps_chunk or device.registers > 128 %}
{% set scales_early = unrolls_runs and FORMAT.sides %}
#define RUNS_AT_ONCE {{ 2 if keeps_chunk else 1 }}
#define SUMS (ROWS * X_ROWS)
#define ADDERS (LANES / SUMS)  // the lanes that add up one sum

// Past the edge, a row repeats the last one and its sums are dropped.
#define ROW(r) (first_row + MIN(first_column + (r) % OWN_ROWS, n - 1))
#define ROW_BYTES(r) (({{ "(r) >= OWN_ROWS ? twin_blocks : " if twin is defined }}blocks) + ROW(r) * row_bytes)
#define DECODED_FROM(prefix, block, r, run) \
  DECODE_RUN(prefix, block, (uint)lane % BLOCK_CHUNKS, run, ROW(r), ROW(r) * chunks + own_chunk)
{% if twin is defined and (FORMAT.sides or FORMAT.scalars) %}
#define DECODED(block, r, run) ((r) < OWN_ROWS ? DECODED_FROM(, block, r, run) : DECODED_FROM(twin_, block, r, run))
{% else %}
#define DECODED(block, r, run) DECODED_FROM(, block, r, run)
{% endif %}
#define SKEW(bytes) ((int)(size_t)(bytes) & 15)

// Each word that is read holds at least one of the row's bytes.
#define FETCH(done) { \
    __global const uchar* const bytes = copied_row + (done); \
    __global const uint4* const words = (__global const uint4*)(bytes - SKEW(bytes)) + copier; \
    const int left = SKEW(bytes) + (int)MIN(row_bytes - (done), STEP_BYTES) - 16 * copier; \
    UNROLL for (int i = 0; i < COPIES; i++) { \
      if (16 * COPIERS * i < left) fetched[i] = words[COPIERS * i]; \
    } \
  }

INLINE float sum_of(const float16 v) {
  const float8 eight = v.lo + v.hi;
  const float4 four = eight.lo + eight.hi;
  return (four.x + four.y) + (four.z + four.w);
}

INLINE float dot_of(const float16 a, const float16 b) {
  float sum = a.s0 * b.s0;
  {% for lane in "123456789abcdef" %}
  sum += a.s{{ lane }} * b.s{{ lane }};
  {% endfor %}
  return sum;
}

INLINE float16 load_run(__global const x_stored* const x) {
  {% if x.dtype.name == "float32" %}
  return (float16)(LOADN(4, x, 0), LOADN(4, x, 4), LOADN(4, x, 8), LOADN(4, x, 12));
  {% else %}
  return (float16)(LOADN(8, x, 0), LOADN(8, x, 8));
  {% endif %}
}

{% call batchable_kernel("uint4", LOCAL_WORDS + 4) %}
  __local float* const table = (__local float*)(shared + {{ LOCAL_WORDS }});
  fill_table(table);
  const int lane = (uint)get_local_id(0) % LANES, team = TEAMS > 1 ? (uint)get_local_id(0) / LANES : 0;
  const index_t first_x_row = DIVMOD(group, passes) * X_ROWS;
  const index_t first_column = (group * TEAMS + team) * OWN_ROWS;
  const index_t row_bytes = chunks / BLOCK_CHUNKS * BLOCK_BYTES;
  {% if indices %}
  const bool is_known = indices[first_x_row] >= 0 && indices[first_x_row] < experts;
  if (!is_known) RAISE(bad_index);
  const index_t first_row = is_known ? indices[first_x_row] * n : 0;
  #define X_ROW(i) DIVIDE(first_x_row, share)
  {% else %}
  const index_t first_row = 0;
  #define X_ROW(i) MIN(first_x_row + (i), m - 1)
  {% endif %}

  const int copier = lane % COPIERS;
  __global const uchar* const copied_row = ROW_BYTES(lane / COPIERS);
  __local uint4* const staged = shared + team * ROWS * ROW_WORDS;
  float sums[ROWS][X_ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) {
    UNROLL for (int i = 0; i < X_ROWS; i++) sums[r][i] = 0;
  }

  index_t done = 0, chunk = lane;
  do {
    const index_t own_chunk = MIN(chunk, chunks - 1);
    float16 factors[RUNS_AT_ONCE][X_ROWS];
    {% if keeps_chunk %}
    UNROLL for (int run = 0; run < 2; run++) {
      factors[run][0] = load_run(x + X_ROW(0) * x_stride + 32 * own_chunk + 16 * run);
    }
    {% endif %}
    uint4 fetched[COPIES];
    UNROLL for (int i = 0; i < COPIES; i++) fetched[i] = 0;
    FETCH(done);
    {% if scales_early %}
    // Later, each row would wait for its own load from the sides.
    float scales[ROWS][2], offsets[ROWS][2];
    UNROLL for (int r = 0; r < ROWS; r++) {
      UNROLL for (int side = 0; side < 2; side++) {
        const run_t run = DECODED(block_at((__local const uchar*)staged, table, 0), r, side);
        scales[r][side] = run.scale, offsets[r][side] = run.offset;
      }
    }
    {% endif %}
    UNROLL for (int i = 0; i < COPIES; i++) {
      if (copier + COPIERS * i < ROW_WORDS) staged[lane / COPIERS * ROW_WORDS + copier + COPIERS * i] = fetched[i];
    }
    BARRIER();

    if (chunk < chunks) {
      #pragma unroll {{ 2 if unrolls_runs else 1 }}
      for (int first_run = 0; first_run < 2; first_run += RUNS_AT_ONCE) {
        {% if not keeps_chunk %}
        UNROLL for (int i = 0; i < X_ROWS; i++) {
          factors[0][i] = load_run(x + X_ROW(i) * x_stride + 32 * chunk + 16 * first_run);
        }
        {% endif %}
        UNROLL for (int r = 0; r < ROWS; r++) {
          const int skew = {{ 0 if ALIGNMENT == 16 else "SKEW(ROW_BYTES(r) + done)" }};
          __local const uchar* const bytes = (__local const uchar*)(staged + r * ROW_WORDS) + skew;
          const block_t block = block_at(bytes + (uint)lane / BLOCK_CHUNKS * BLOCK_BYTES, table, 0);
          UNROLL for (int j = 0; j < RUNS_AT_ONCE; j++) {
            run_t run = DECODED(block, r, first_run + j);
            {% if scales_early %}
            run.scale = scales[r][first_run + j], run.offset = offsets[r][first_run + j];
            {% endif %}
            UNROLL for (int i = 0; i < X_ROWS; i++) {
              sums[r][i] += run.scale * dot_of(run.numbers, factors[j][i]);
              {% if FORMAT.has_offset %}
              sums[r][i] += run.offset * sum_of(factors[j][i]);
              {% endif %}
            }
          }
        }
      }
    }
    BARRIER();
    done += STEP_BYTES, chunk += LANES;
  } while (done < row_bytes);

  __local float* const partial = (__local float*)shared + team * (SUMS * (LANES + 1) + LANES);
  __local float* const fewer = partial + SUMS * (LANES + 1);
  UNROLL for (int s = 0; s < SUMS; s++) partial[s * (LANES + 1) + lane] = sums[s / X_ROWS][s % X_ROWS];
  BARRIER();
  float part = 0;
  UNROLL for (int i = 0; i < SUMS; i++) part += partial[lane % SUMS * (LANES + 1) + lane / SUMS * SUMS + i];
  fewer[lane] = part;
  BARRIER();
  if (lane < OWN_ROWS * X_ROWS) {
    float sum = 0;
    UNROLL for (int i = 0; i < ADDERS; i++) sum += fewer[i * SUMS + lane];
    {% if twin is defined %}
    float twin_sum = 0;
    UNROLL for (int i = 0; i < ADDERS; i++) twin_sum += fewer[i * SUMS + SUMS / 2 + lane];
    {% endif %}
    FINISH_ONE(sum, 0, first_x_row + lane % X_ROWS, first_column + lane / X_ROWS);
  }
{% endcall %}
