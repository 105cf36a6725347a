"""Runs an OpenCL kernel that divides an integer by zero.

OpenCL C leaves the result unspecified, but allows no exception. Through ctypes, so that it needs no SDK.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

SOURCE = b"kernel void divide(global int *a) { a[1] = a[2] / a[0]; }"
DEVICE_TYPE_ALL = c_uint64(0xFFFFFFFF)
COPY_HOST_PTR = c_uint64(1 << 5)

opencl = ctypes.CDLL("libOpenCL.so.1")


def call(name: str, *args: object) -> None:
    if status := getattr(opencl, name)(*args):
        sys.exit(f"{name} failed with {status}")


def create(name: str, *args: object) -> c_void_p:
    function, status = getattr(opencl, name), c_int()
    function.restype = c_void_p
    handle = c_void_p(function(*args, byref(status)))
    if status.value:
        sys.exit(f"{name} failed with {status.value}")
    return handle


platform, device = c_void_p(), c_void_p()
call("clGetPlatformIDs", 1, byref(platform), None)
call("clGetDeviceIDs", platform, DEVICE_TYPE_ALL, 1, byref(device), None)
context = create("clCreateContext", None, 1, byref(device), None, None)
queue = create("clCreateCommandQueue", context, device, c_uint64(0))
program = create("clCreateProgramWithSource", context, 1, byref(c_char_p(SOURCE)), None)
call("clBuildProgram", program, 1, byref(device), None, None, None)
kernel = create("clCreateKernel", program, b"divide")

numbers = (c_int * 3)(0, 0, 7)
buffer = create(
    "clCreateBuffer", context, COPY_HOST_PTR, c_size_t(ctypes.sizeof(numbers)), numbers
)
call("clSetKernelArg", kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
call(
    "clEnqueueNDRangeKernel",
    queue,
    kernel,
    1,
    None,
    byref(c_size_t(1)),
    None,
    0,
    None,
    None,
)
call("clFinish", queue)
print("the kernel ran")
