# Two versions of lavapipe, Mesa's Vulkan driver for processors, side by side. It needs Debian 12 with libvulkan-dev and
# a C compiler, and micromamba:
#   ci-orch run --matrix examples/vulkan/matrix.yaml
# The run exits 3: `unused-sampler` is a valid program, on which 22.3.6 crashes and 26.2.3 does not, so it is
# quarantined on the older one.
version: 1

backends:
  lavapipe-22:
    kind: vulkan
    runtimes: [lavapipe-22]
    icd: ${backend.prefix}/usr/share/vulkan/icd.d/lvp_icd.x86_64.json
    expect: {driver: '^Mesa 22\.3\.6'}

  lavapipe-26:
    kind: vulkan
    runtimes: [lavapipe-26]
    icd: ${backend.prefix}/share/vulkan/icd.d/lvp_icd.x86_64.json

suites:
  smoke:
    kind: selftest

  descriptors:
    kind: commands
    build: make --silent
    tests:
      written-sampler: [build/descriptors, written]
      unused-sampler: [build/descriptors, unused]
