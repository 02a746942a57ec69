{# The back end for any GPU: fp32 multiply-adds on tiles in local memory.

   Work-items form teams of MEMBERS that share outer rows. A head passes through local memory in chunks of one float4
   for each member, so its size costs only registers:

     left   BLOCK x chunk of the outer rows, or BLOCK x TILE of scores
     right  TILE x chunk of the inner rows #}
{% macro definitions() %}
{% include "attention/backends/gpu.cl" %}
#define MEMBERS {{ tiling.members }}
#define TEAMS (ITEMS / MEMBERS)
#define ITEM ((uint)get_local_id(0))
#define MEMBER ((int)(ITEM % MEMBERS))
#define TEAM ((int)(ITEM / MEMBERS))
#define CHUNK (4 * MEMBERS)
#define ROWS (BLOCK / TEAMS)
#define COLUMNS (TILE / MEMBERS)
#define DIMS (HEAD / MEMBERS)
#define RUN 4
#define OUTER(r) (TEAM + (r) * TEAMS)
#define INNER(c) (MEMBER + (c) * MEMBERS)
#define DIM(d) ((d) / 4 * CHUNK + MEMBER * 4 + (d) % 4)
#define IS_ROW_LEADER (MEMBER == 0)
#define AWAIT_SCORES(scores, pending)
#define AWAIT_SUMS(sums)

INLINE void combine(float values[ROWS], __local float4* scratch, const bool takes_max) {
  BARRIER();
  EACH(r, ROWS) ((__local float*)scratch)[OUTER(r) * MEMBERS + MEMBER] = values[r];
  BARRIER();
  EACH(r, ROWS) {
    __local const float4* quads = scratch + OUTER(r) * (MEMBERS / 4);
    float4 all = quads[0];
    EACH(i, MEMBERS / 4 - 1) all = takes_max ? fmax(all, quads[i + 1]) : all + quads[i + 1];
    values[r] = takes_max ? fmax(fmax(all.x, all.y), fmax(all.z, all.w)) : (all.x + all.y) + (all.z + all.w);
  }
}

#define ROW_MAX(values) combine(values, left, true)
#define ROW_SUM(values) combine(values, left, false)

{% include "attention/backends/tiles_%s.cl" % ("lean" if tiling.is_lean else "unrolled") %}
{% endmacro %}

{% macro start() %}
  __local float4 left[BLOCK * (TILE > CHUNK ? TILE : CHUNK) / 4], right[TILE * CHUNK / 4];
  {% if tiling.is_lean %}
  const uint item = get_local_id(0);
  {% endif %}
{% endmacro %}

{% macro advance() %}
    {% if tiling.is_lean %}
    // It adds a zero that the compiler cannot see, so that no address is moved out of the loop.
    const uint item = ((uint)get_local_id(0) + (tile >= inner_length)) % ITEMS;
    {% endif %}
{% endmacro %}
