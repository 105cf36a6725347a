# AMD's HIP, on the host's ROCm. It is untested on an AMD GPU.
#
#     ci-orch run
version: 1

backends:
  hip:
    kind: hip
    optional: true
    libraries: ["librocblas.so*", "libMIOpen.so*"] # HIP's and ROCr's own are known already
    health:
      output:
        - {pattern: rocblas_status_internal_error}

suites:
  smoke:
    kind: selftest
