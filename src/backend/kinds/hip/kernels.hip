// The HIP self-tests. hiprtc compiles them with GROUP defined, and needs no header for them.
#define KERNEL(name) extern "C" __global__ void name(const unsigned *a, const unsigned *b, unsigned *out)
#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(add_words) { out[ITEM] = a[ITEM] + b[ITEM]; }

KERNEL(reverse) {
    __shared__ unsigned group[GROUP];
    group[threadIdx.x] = a[ITEM];
    __syncthreads();
    out[ITEM] = group[GROUP - 1 - threadIdx.x];
}

KERNEL(atomic_sum) { atomicAdd(out, a[ITEM]); }
