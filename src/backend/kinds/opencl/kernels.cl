// The OpenCL self-tests. Each is built alone, with its name and ITEMS and GROUP defined.
#define BUFFERS global const uint *a, global const uint *b, global uint *out

#ifdef ADD
kernel void add(BUFFERS) {
    size_t i = get_global_id(0);
    out[i] = a[i] + b[i];
}
#endif

#ifdef REVERSE
kernel void reverse(BUFFERS) {
    local uint shared[GROUP];
    shared[get_local_id(0)] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = shared[GROUP - 1 - get_local_id(0)];
}
#endif

#ifdef ATOMIC_SUM
kernel void atomic_sum(BUFFERS) {
    atomic_add(out, a[get_global_id(0)]);
}
#endif

// These are shallower than the data, so they work only if both kernels run at once.
#ifdef CHANNEL
#pragma OPENCL EXTENSION cl_intel_channels : enable
channel uint sums __attribute__((depth(16)));

kernel void send(BUFFERS) {
    for (int i = 0; i < ITEMS; i++)
        write_channel_intel(sums, a[i] + b[i]);
}

kernel void receive(BUFFERS) {
    for (int i = 0; i < ITEMS; i++)
        out[i] = read_channel_intel(sums);
}
#endif

#ifdef PIPE
kernel void send(BUFFERS, write_only pipe uint sums) {
    for (int i = 0; i < ITEMS; i++) {
        uint sum = a[i] + b[i];
        while (write_pipe(sums, &sum) != 0) {}
    }
}

kernel void receive(BUFFERS, read_only pipe uint sums) {
    for (int i = 0; i < ITEMS; i++) {
        uint sum;
        while (read_pipe(sums, &sum) != 0) {}
        out[i] = sum;
    }
}
#endif
