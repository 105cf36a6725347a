import os
import shlex
import subprocess
import tempfile
from typing import Any

import lit.formats  # type: ignore[import-not-found, import-untyped, unused-ignore]

# lit defines these two before it runs this file.
config: Any = globals()["config"]
lit_config: Any = globals()["lit_config"]

prefix = os.environ["DPCPP_PREFIX"]
device = lit_config.params.get("sycl_devices", "opencl:cpu")

config.name = "SYCL"
config.suffixes = [".cpp"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(tempfile.gettempdir(), "sycl-lit")

# As in intel/llvm, what the device can do becomes features for REQUIRES, UNSUPPORTED and XFAIL.
listing = subprocess.run(
    [f"{prefix}/bin/sycl-ls", "--verbose"],
    env={**config.environment, "ONEAPI_DEVICE_SELECTOR": device},
    capture_output=True,
    text=True,
    check=False,
).stdout
aspects = [line.split(":")[1].split() for line in listing.splitlines() if line.strip().startswith("Aspects")]
if not aspects:
    lit_config.fatal(f"sycl-ls finds no {device}:\n{listing}")
config.available_features.update(f"aspect-{aspect}" for aspect in aspects[0])
config.available_features.update(device.split(":"))

compiler = [f"{prefix}/bin/icpx", "-fsycl", f"-Wl,-rpath,{prefix}/lib"]
config.substitutions.append(("%{build}", shlex.join(compiler) + " %s"))
config.substitutions.append(("%{run}", f"env ONEAPI_DEVICE_SELECTOR={device}"))
