# piglit's OpenCL tests on Intel's CPU runtime and FPGA emulator. Needs Debian's package `piglit`.
#   ci-orch run --matrix examples/piglit/matrix.yaml
# The pins leave out Intel's copy of the OpenCL loader, so the tests use the host's, as Debian built them to.
version: 1

backends:
  ocl-cpu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl.so
    expect: {platform: '^Intel\(R\) OpenCL'}

  fpgaemu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl_emu.so
    expect: {device: FPGA Emulation}

suites:
  piglit:
    kind: piglit
    profile: cl
    timeout: 2m
    baseline: ${backend.name}-expected.csv
    # This leaves 71 tests. Without it there are 710; `ci-orch baseline update` then adds their failures.
    exclude: ["^program@execute@", "^interop@"]
