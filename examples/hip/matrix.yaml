# AMD's HIP as a custom backend. UNTRIED: this is untested on an AMD GPU.
#
#     hipcc probe.hip -o probe && ci-orch run
version: 1

backends:
  hip:
    kind: custom
    optional: true
    probe: [./probe]
    devices: ["0", "1"] # one that this host lacks is left out, since its probe exits 77
    slots: 1
    env:
      ROCR_VISIBLE_DEVICES: ${device.id}
      ONEAPI_DEVICE_SELECTOR: "hip:*"
    libraries: ["librocblas.so*", "libMIOpen.so*"] # HIP's and ROCr's own are known already
    health:
      output:
        - {pattern: rocblas_status_internal_error}

suites:
  smoke:
    kind: commands
    tests:
      kernel: [./probe]
