# A SYCL suite in the style of intel/llvm's end-to-end tests, built by DPC++. It needs lit, and:
#   micromamba create -p ~/dpcpp -c conda-forge dpcpp_impl_linux-64=2025.3.2
#   DPCPP_PREFIX=~/dpcpp ci-orch run --matrix examples/sycl-lit/matrix.yaml
version: 1
pins: ../../dependencies.json

project:
  libraries: ["libsycl.so*", "libur_*"] # the code under test

backends:
  ocl-cpu: &intel
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl.so
    # sycl-ls exits 0 even where it finds nothing.
    probe: ${env.DPCPP_PREFIX}/bin/sycl-ls | grep '^\[opencl:'

  fpgaemu:
    <<: *intel
    icd: ${backend.prefix}/lib/libintelocl_emu.so
    expect: {device: FPGA Emulation}

suites:
  e2e:
    kind: lit
    path: test
    timeout: 5m
    env: {DPCPP_PREFIX: "${env.DPCPP_PREFIX}"}
    args: [--param, "sycl_devices=opencl:cpu"]
    overrides:
      fpgaemu: {args: [--param, "sycl_devices=opencl:fpga"]}
