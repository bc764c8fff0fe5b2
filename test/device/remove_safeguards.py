#!/usr/bin/env python3
"""Shows that the shim's tests can fail: in a copy of the source, removes one fence or buffer rotation at a time."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PROGRAM, DRIVER = "test/device/device-test-shim", "test/shim/libcuda.so.1"
ALLREDUCE = ["allreduce/kinds_of_buffer", "allreduce/large_small_large", "scratch"]
MESSAGES = ["messages/odd_sizes", "messages/large_small_large"]
EXCHANGES = ["alltoallv/graph_replays", "mixed", "alltoallv/element_sizes"]
SEEDS = 8  # at most: the first failure is enough
# One PE's stores lag for long enough that the others can end a call and read its result.
SHIM = {"ISOMEM_SHIM_SLOW_STORE_MS": "20/0/0", "ISOMEM_MPS": "0"}

# name: the file, its text, what replaces that, the target to rebuild, and the cases that must notice
REMOVALS = {
    "channel-fence": ("protocol/channel.cuh", "shmemx_fence_release();", "{}", DRIVER, ALLREDUCE),
    "grid-fence": ("protocol/grid.cuh", "isomem_fence_gpu();", "{}", DRIVER, EXCHANGES),
    "packet-rotation": ("protocol/packets.cuh", "call.number() % 2", "0", DRIVER, ALLREDUCE),
    "staging-rotation": ("collectives/allreduce_bulk.cuh", "step % 2", "step % 1", DRIVER, ALLREDUCE),
    "message-fence": ("messages/task.cuh", "isomem_fence_release_sys();", "{}", DRIVER, MESSAGES),
    "message-rotation": ("protocol/ring.h", "step % ISOMEM_RING_SLOTS", "step % 1", DRIVER, MESSAGES),
    "signal-fence": (
        "rma/signal.cuh",
        "isomem_fence_release_sys();",
        "{}",
        PROGRAM,
        ["primitives/data_before_its_signal"],
    ),
}


def build(folder, target):
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["ninja", "--quiet", "-j", jobs, "-C", folder, target], check=True)


def first_failure(folder, cases, seeds):
    """What the first case to fail says, or None. Anything else that goes wrong is an error."""
    settings = ["SHMEMX_SCRATCH_SIZE=4M", "SHMEMX_TEAM_SCRATCH_SIZE=4M", "SHMEMX_TIMEOUT=10"]
    for seed in range(1, seeds + 1):
        for case in cases:
            command = [folder / "tools/isomem-run", "-np", "3", folder / PROGRAM, *settings, case]
            env = {**os.environ, **SHIM, "ISOMEM_SHIM_SEED": str(seed)}
            result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, check=False)
            if "FAIL " in result.stdout:
                reasons = [line.strip() for line in result.stdout.splitlines() if line.startswith("    ")]
                return f"{case}, seed {seed}: {reasons[0]}"
            if result.returncode:
                sys.exit(f"{case} ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    return None


def is_noticed(copy, name):
    file, text, replacement, target, cases = REMOVALS[name]
    path = copy / "device" / file
    intact = path.read_text()
    if text not in intact:
        sys.exit(f"{name}: device/{file} no longer holds '{text}'")
    path.write_text(intact.replace(text, replacement))
    build(copy / "build", target)
    failure = first_failure(copy / "build", cases, SEEDS)
    path.write_text(intact)
    print(f"{name}: {failure or 'NOT NOTICED'}", flush=True)
    return failure is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(REMOVALS)}; default all")
    parser.add_argument("--sample", metavar="SEED", help="only one of them, chosen by this text")
    arguments = parser.parse_args()
    wanted = arguments.names or list(REMOVALS)
    if arguments.sample:
        wanted = [random.Random(arguments.sample).choice(wanted)]
    if unknown := set(wanted) - set(REMOVALS):
        parser.error(f"there is no removal '{unknown.pop()}'")
    names = [name for name in REMOVALS if name in wanted]
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "isomem")
        shutil.copytree(
            SOURCE,
            copy,
            ignore=lambda folder, files: [
                file for file in files if file.startswith(".") or (Path(folder) == SOURCE and file == "build")
            ],
        )
        options = ["-Dtests=true", "-Dcuda=disabled", "-Dbuildtype=plain", "-Dwarning_level=0"]
        subprocess.run(["meson", "setup", copy / "build", copy, *options], check=True, stdout=subprocess.DEVNULL)
        build(copy / "build", PROGRAM)
        if failure := first_failure(copy / "build", sorted({case for name in names for case in REMOVALS[name][4]}), 1):
            sys.exit(f"a case fails with nothing removed: {failure}")
        print("nothing removed: the cases pass", flush=True)
        noticed = [is_noticed(copy, name) for name in names]
    return 0 if all(noticed) else 1


if __name__ == "__main__":
    sys.exit(main())
