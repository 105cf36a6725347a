# A real bug of Intel's OpenCL CPU runtime 2025.0.5, with a later version as the control. This downloads 600 MB:
#   ci-orch run --matrix examples/investigate/matrix.yaml
# With Oclgrind installed, it checks the test too. The run exits 3, since the crash is proven and quarantined.
version: 1

backends:
  ocl-cpu:
    kind: opencl
    runtimes: [oclcpu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl.so

  ocl-cpu-next:
    kind: opencl
    reference: true
    runtimes: [oclcpu_next, cmplr_lib_next, tbb]
    icd: ${backend.prefix}/lib/libintelocl.so

suites:
  kernels:
    kind: commands
    tests:
      divide-by-zero: [python3, ../bisect/divide.py]
