// Plain OpenCL C, built without a template. measurement.py defines VECTOR, CHAINS and STEPS.

// Each chain counts up to its start plus STEPS, since `one` is 1, which the compiler cannot know.
__kernel void multiply_add(__global VECTOR *out, const float one) {
    const uint slot = get_global_id(0) % 1024;
    VECTOR chains[CHAINS];
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) chains[chain] = (float)(slot + chain);
    for (int step = 0; step < STEPS; step += 16) {
#pragma unroll
        for (int turn = 0; turn < 16 * CHAINS; turn++) chains[turn % CHAINS] = chains[turn % CHAINS] * one + one;
    }
    VECTOR sum = 0;
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) sum += chains[chain];
    out[slot] = sum;
}

__kernel void increment(__global uint4 *data) { data[get_global_id(0)] += 1; }
