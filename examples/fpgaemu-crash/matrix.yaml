# Replays the crash of intel/llvm#5707 on the real 2022 FPGA emulator, beside a healthy CPU runtime:
#
#     ci-orch run --matrix examples/fpgaemu-crash/matrix.yaml
#
# The pins leave out the emulator's device library, and it then dies while platforms are listed.
# That takes the ocl-icd loader, so the pins leave out the wheel's loader too, and the host's is used:
#
#     sudo apt-get install ocl-icd-libopencl1 gdb
version: 1

backends:
  ocl-cpu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb] # as in the root matrix, so they are installed once
    icd: ${backend.prefix}/lib/libintelocl.so
    expect: {platform: '^Intel\(R\) OpenCL'}

  fpgaemu:
    kind: opencl
    runtimes: [fpgaemu_2022, cmplr_lib_2022, tbb_2021]
    icd: ${backend.prefix}/lib/libintelocl_emu.so.2021.13.11.0
    files:
      lib/cl.fpga_emu.cfg: "CL_CONFIG_DEVICES = fpga-emu\n" # without this it calls itself the CPU
    expect: {device: FPGA Emulation}
    features: [fpga]

suites:
  smoke:
    kind: selftest
