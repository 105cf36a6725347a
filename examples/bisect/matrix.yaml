# A real regression in Intel's OpenCL CPU runtime. docs/bisect.md has the command and its output.
version: 1
backends:
  ocl-cpu:
    kind: opencl
    runtimes: [oclcpu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl.so
suites:
  kernels:
    kind: commands
    tests:
      divide-by-zero: [python3, divide.py]
