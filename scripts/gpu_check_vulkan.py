"""The Vulkan checks of gpu_check.py. They need libvulkan.so.1, libEGL.so.1 and NVIDIA's graphics libraries."""

from __future__ import annotations

import ctypes
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpu_check import Host, Json, Run

SELF_TESTS = {"kind": "selftest"}
# Each test stays on the GPU long enough for the other run to start, and says whether it had company.
TURN = 'if mkdir "$HELD"; then sleep 2; rmdir "$HELD"; else touch "$HELD.met"; fi'


@dataclass
class VulkanChecks:
    require: Callable[[object, str], None]
    skipped: type[Exception]

    def backend(self, host: Host) -> Json:
        """The backend that `init` would write for NVIDIA's driver."""
        try:
            ctypes.CDLL("libvulkan.so.1")
        except OSError as error:
            raise self.skipped("this host has no libvulkan.so.1") from error
        doctor = subprocess.run([host.program, "doctor"], cwd=host.work, capture_output=True, text=True, check=False)
        found = re.search(r"Vulkan, lib\w+_nvidia\S+, by (.+)", doctor.stdout)
        if not found:
            raise self.skipped("`ci-orch doctor` finds no Vulkan driver of NVIDIA's; set VK_DRIVER_FILES")
        return {"kind": "vulkan", "icd": found[1], "expect": {"platform": "NVIDIA"}}

    def vulkan(self, host: Host) -> str:
        run = host.run(host.matrix("vulkan", SELF_TESTS, self.backend(host)), 0)
        self.require(run.outcomes() == {"pass": 4}, str(run.outcomes()))
        backend = run.report["backends"][0]
        return f"{backend['device']}, {backend['platform']}, driver {backend['driver']}: 4 self-tests pass"

    def vulkan_mask(self, host: Host) -> str:
        matrix = host.matrix("vulkan-mask", SELF_TESTS, self.backend(host))
        within = host.run(matrix, 0, "--filter", "/memory", CUDA_VISIBLE_DEVICES="0")
        self.require(len(device_ids(within)) == 1, f"a mask of one GPU gave {device_ids(within)}")
        return str(host.run(matrix, 4, CUDA_VISIBLE_DEVICES="").report["backends"][0]["reason"])

    def vulkan_lock(self, host: Host) -> str:
        backends = {"vulkan": self.backend(host), "cuda": {"kind": "cuda"}}
        met, ids = at_once(host, "one-lock", backends, share_locks=True)
        self.require(ids[0] == ids[1] and ids[0][0].startswith("GPU-"), f"the devices' ids are {ids}")
        self.require(not met, "a Vulkan test and a CUDA test ran on one GPU at once")
        met, _ = at_once(host, "two-locks", backends, share_locks=False)
        self.require(met, "the tests do not meet even without a common lock, so this check shows nothing")
        return f"two runs take turns on {ids[0][0]}, and overlap when their lock folders differ"


def device_ids(run: Run) -> list[str]:
    return [device["id"] for device in run.report["backends"][0]["devices"]]


def at_once(host: Host, name: str, backends: dict[str, Json], share_locks: bool) -> tuple[bool, list[list[str]]]:
    """Starts a run for each backend on the first GPU. Gives whether their tests met, and each one's devices."""
    folder = host.work / name

    def run(kind: str) -> Run:
        own = replace(host, work=folder / kind)
        own.work.mkdir(parents=True)
        matrix = own.matrix(name, {"kind": "commands", "tests": {"a": TURN, "b": TURN}}, backends[kind])
        locks = (folder if share_locks else own.work) / "locks"
        return own.run(matrix, 0, HELD=str(folder / "held"), CI_ORCH_LOCK_DIR=str(locks), CUDA_VISIBLE_DEVICES="0")

    with ThreadPoolExecutor() as pool:
        ids = [device_ids(done) for done in pool.map(run, backends)]
    return (folder / "held.met").exists(), ids


def checks(require: Callable[[object, str], None], skipped: type[Exception]) -> dict[str, Callable[[Host], str]]:
    """Takes the caller's ways to fail and to skip: a script that is imported again would define new ones."""
    own = VulkanChecks(require, skipped)
    return {check.__name__: check for check in (own.vulkan, own.vulkan_mask, own.vulkan_lock)}
