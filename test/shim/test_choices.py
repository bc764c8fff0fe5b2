"""test_choices.py PROGRAM [--update]: compares the built-in choices of kernel and grid with those in choices.txt."""

import difflib
import sys
from pathlib import Path

from commands import ISOMEM_RUN, run

TABLE = Path(__file__).with_name("choices.txt")
SMS = 132
MACHINES = {
    "NVLink": ([2, 8], lambda pes: {"ISOMEM_SHIM_SMS": SMS}),
    "a PCIe switch": ([4], lambda pes: {"ISOMEM_SHIM_SMS": SMS, "ISOMEM_SHIM_NVLINK": 1}),
    "a host bridge": ([4], lambda pes: {"ISOMEM_SHIM_SMS": SMS, "ISOMEM_SHIM_NVLINK": 1, "ISOMEM_SHIM_SWITCH": 2}),
    "one GPU": ([2, 4, 8], lambda pes: {"ISOMEM_SHIM_SMS": SMS, "ISOMEM_SHIM_GPUS": 1}),
    "one GPU under an MPS percentage": (
        [2, 3, 4],
        lambda pes: {
            "ISOMEM_SHIM_SMS": SMS // pes,
            "ISOMEM_SHIM_GPUS": 1,
            "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 100 / pes,
        },
    ),
}

found = ""
for name, (counts, machine) in MACHINES.items():
    for pes in counts:
        settings = {"SHMEMX_SCRATCH_SIZE": "32M", **machine(pes)}
        found += f"# {pes} PEs, {name}\n" + run(ISOMEM_RUN, "-np", pes, sys.argv[1], env=settings).stdout
if "--update" in sys.argv:
    TABLE.write_text(found)
changes = list(difflib.unified_diff(TABLE.read_text().splitlines(), found.splitlines(), lineterm=""))
if changes:
    sys.exit("\n".join([*changes, "If that is meant: meson test choices --test-args=--update"]))
