# Two backends that need no GPU, and two that are tested wherever their driver is installed.
version: 1

backends:
  ocl-cpu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb] # the same list as below, so both share one prefix
    icd: ${backend.prefix}/lib/libintelocl.so
    expect: {platform: '^Intel\(R\) OpenCL'}
    features: [spirv]

  fpgaemu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb]
    icd: ${backend.prefix}/lib/libintelocl_emu.so
    expect: {device: FPGA Emulation}
    features: [fpga]

  level-zero:
    kind: level-zero
    optional: true

  cuda:
    kind: cuda
    runtimes: [nvidia]
    optional: true

suites:
  smoke:
    kind: selftest
    exclude: ["^fpga-"]

  fpga:
    kind: selftest
    requires: [fpga]
    include: ["^fpga-"]
