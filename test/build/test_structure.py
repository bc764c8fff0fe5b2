"""The order of the layers can be broken, and the device ABI cannot change unnoticed."""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

# What the library and users' kernels share. A version that has been released keeps its line.
ABI_DIGESTS = {2: "3c3bbf5b01bc4ed9"}
ABI_HEADERS = ["base/*.h", "remote/*.h", "protocol/launch.h", "collectives/exchange.h"]


def abi_of(root):
    """The version, and a digest of every struct, enum and macro, whatever their comments and spacing."""
    paths = sorted(path for pattern in ABI_HEADERS for path in (root / "device").glob(pattern))
    text = re.sub(r"/\*.*?\*/|\\\n", " ", "".join(path.read_text() for path in paths), flags=re.S)
    parts = re.findall(r"^#define [^\n]*|^(?:struct|enum) [\w ]*\{(?:[^\n]*|.*?\n)\};", text, re.M | re.S)
    version = int(re.search(r"ISOMEM_ABI_VERSION (\d+)", text)[1])
    return version, hashlib.sha256("".join("".join(parts).split()).encode()).hexdigest()[:16]


class Structure(unittest.TestCase):
    def copy_with(self, file, old, new):
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for top in "lib", "device", "docs":
            shutil.copytree(SOURCE / top, root / top)
        text = (root / file).read_text()
        self.assertIn(old, text)
        (root / file).write_text(text.replace(old, new, 1))
        return root

    def complaint_about(self, root):
        command = [sys.executable, SOURCE / "tools/check_layers.py", root]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 1)
        return result.stderr

    def test_the_abi_changes_only_with_its_version(self):
        version, digest = abi_of(SOURCE)
        self.assertEqual(ABI_DIGESTS.get(version), digest, "raise ISOMEM_ABI_VERSION, and add its digest here")

    def test_the_digest_follows_layouts_and_not_comments(self):
        for file, old, new, differs in [
            ("device/base/team.h", "uint32_t packet_row;", "uint64_t packet_row;", True),
            ("device/base/status.h", "ISOMEM_WAIT_NONE,", "ISOMEM_WAIT_NONE, ISOMEM_WAIT_MORE,", True),
            ("device/remote/queue.h", "SLOTS 256", "SLOTS 512", True),
            ("device/base/team.h", "/* a power of two */", "/* any words */", False),
        ]:
            with self.subTest(new):
                self.assertEqual(abi_of(self.copy_with(file, old, new)) != abi_of(SOURCE), differs)

    def test_an_include_of_a_later_layer_is_refused(self):
        for file, name in [
            ("lib/core/job.h", "team/team.h"),
            ("lib/gpu/team.h", "device/moe/view.h"),
            ("device/base/copy.cuh", "../protocol/call.cuh"),
        ]:
            with self.subTest(file):
                root = self.copy_with(file, "#include", f'#include "{name}"\n#include')
                self.assertRegex(self.complaint_about(root), f"^{file} includes .* later layer\n$")

    def test_an_algorithm_may_use_nothing_private(self):
        file = "device/collectives/allgather.cuh"
        for old, new, complaint in [
            ("<shmemx_protocol.cuh>", '"../protocol/call.cuh"', "includes ../protocol/call.cuh"),
            ("shmemx_peer(", "isomem_peer(", "names isomem_peer"),
            ("shmemx_peer(", "shmemx_secret(", "names shmemx_secret"),
            ("team.bulk", "team.packets", "names packets"),
            ("call.fault", "call.count", "names call.count"),
        ]:
            with self.subTest(new):
                root = self.copy_with(file, old, new)
                self.assertEqual(self.complaint_about(root), f"{file} {complaint}, which is private\n")


if __name__ == "__main__":
    unittest.main()
