"""Fails if a folder of lib/ or device/ includes one that comes after it, or if an algorithm uses anything private.

docs/architecture.md explains both.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

FEATURES = ["messages", "gemm", "moe", "norm"]
DEVICE_LAYERS = ["ptx", "base", "remote", "rma", "protocol", "collectives", "plan", *FEATURES, "in_kernel", "api"]

# What device/collectives may use besides the names that docs/index.md lists, and its own.
PUBLIC_HEADERS = {"shmemx_protocol.cuh", "shmem/protocol.h"}
CUDA_KEYWORDS = {f"ISOMEM_{word}" for word in ("DEVICE", "DEVICE_COLD", "ANYWHERE", "SHARED", "UNROLL", "NO_UNROLL")}
PUBLIC_TEAM_MEMBERS = {"rank", "size", "packet_row", "bulk", "bulk_bytes", "in_host_memory"}
PRIVATE_MEMBERS = r"\b(?:call\.(?:count|signature|number)|wire\.(?:current|slot)|place\.(?:in|out)|channel\.steps)\b"


def library_layers(root: Path) -> list[str]:
    listed = re.search(r"^layers = (\[.*?\])", (root / "lib/meson.build").read_text(), re.M | re.S)
    assert listed, "lib/meson.build lists no layers"
    return [*ast.literal_eval(listed[1]), "nccl", "python"]


def includes_of(root: Path, path: Path) -> Iterator[Path]:
    for name in re.findall(r'^\s*#\s*include "([^"]+)"', path.read_text(), re.M):
        found = (folder / name for folder in (path.parent, root / "lib", root))
        if target := next(filter(Path.is_file, found), None):
            yield target.resolve().relative_to(root)


def violations(root: Path) -> Iterator[str]:
    orders = {"lib": library_layers(root), "device": DEVICE_LAYERS}
    for top, order in orders.items():
        for path in sorted((root / top).glob("*/**/*")):
            if path.suffix not in (".c", ".h", ".cu", ".cuh", ".cpp"):
                continue
            source = path.relative_to(root)
            if source.parts[1] not in order:
                yield f"{source} is in a folder that has no place in the order"
                continue
            above = order[order.index(source.parts[1]) + 1 :]
            for target in includes_of(root, path):
                # A feature's kernels stand where its host code does.
                if (target.parts[0] == top or target.parts[1] in FEATURES) and target.parts[1] in above:
                    yield f"{source} includes {target}, which is in a later layer"
                elif source.parts[:2] == ("lib", "nccl") and target.parent != source.parent:
                    yield f"{source} includes {target}, but may use only the public calls"
                elif (top, target.parts[0]) == ("device", "lib"):
                    yield f"{source} includes {target}, which is not installed"


def code_of(path: Path) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", path.read_text(), flags=re.S)


def private_uses(root: Path) -> Iterator[str]:
    # The standard's collectives are device calls, with checks of their own and a path to other machines.
    paths = [path for path in sorted((root / "device/collectives").iterdir()) if not path.name.startswith("standard")]
    below = DEVICE_LAYERS[: DEVICE_LAYERS.index("collectives")]
    others = "".join(code_of(path) for layer in below for path in (root / "device" / layer).iterdir())
    private = set(re.findall(r"\b(?:isomem_|ISOMEM_|shmemx_internal_)\w+", others)) - CUDA_KEYWORDS
    described = set(re.findall(r"\bshmemx_\w+", (root / "docs/index.md").read_text()))
    for path in paths:
        source, code = path.relative_to(root), code_of(path)
        for name in re.findall(r'#\s*include [<"](.*)[>"]', code):
            if name not in PUBLIC_HEADERS and path.parent / name not in paths:
                yield f"{source} includes {name}, which is private"
        names = set(re.findall(r"\w+", code))
        members = set(re.findall(r"\bteam(?:\.|->)(\w+)", code)) - PUBLIC_TEAM_MEMBERS
        undescribed = {name for name in names - described if name.startswith("shmemx_")}
        for name in sorted(names & private | members | undescribed | set(re.findall(PRIVATE_MEMBERS, code))):
            yield f"{source} names {name}, which is private"


if __name__ == "__main__":
    tree = Path(sys.argv[1]).resolve()
    problems = [*violations(tree), *private_uses(tree)]
    sys.exit("\n".join(problems) or 0)
