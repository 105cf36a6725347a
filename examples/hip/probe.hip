// Names the device and runs a kernel on it. Exits 0 if it is healthy, and 77 if there is none.
#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void answer(int *out) { *out = 42; }

#define CHECK(call)                                         \
    if (hipError_t error = (call)) {                        \
        printf("%s: %s\n", #call, hipGetErrorName(error)); \
        return error == hipErrorNoDevice ? 77 : 1;          \
    }

int main() {
    int count, driver, result = 0, *out;
    hipDeviceProp_t device;
    CHECK(hipGetDeviceCount(&count));
    CHECK(hipGetDeviceProperties(&device, 0));
    CHECK(hipDriverGetVersion(&driver));
    printf("vendor: AMD\ndevice: %s\ndriver: %d.%d\n", device.name, driver / 10000000, driver / 100000 % 100);
    CHECK(hipMalloc(&out, sizeof result));
    answer<<<1, 1>>>(out);
    CHECK(hipMemcpy(&result, out, sizeof result, hipMemcpyDeviceToHost));
    return result == 42 ? 0 : 1;
}
