"""The page on clusters: its messages are the library's, and a task of srun is told what to change."""

import re
import sys
import unittest

from commands import ISOMEM_RUN, SOURCE, run

PROGRAM = sys.argv.pop(1)
TWO_TASKS = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0}


class Page(unittest.TestCase):
    def test_its_messages_are_in_the_source(self):
        """They fill the first column of its tables, with three dots for each part that varies."""
        files = [*(SOURCE / "lib").rglob("*.c"), SOURCE / "tools/isomem-run"]
        source = "".join(re.sub(r'"\s+"', "", file.read_text()) for file in files)
        cells = re.findall(r"^\| (`.*?) \|", (SOURCE / "docs/clusters.md").read_text(), re.MULTILINE)
        messages = [message for cell in cells for message in re.findall(r"`(.*?)`", cell)]
        self.assertGreater(len(messages), 10)
        for message in messages:
            with self.subTest(message):
                pattern = r'[^"\n]*'.join(re.escape(piece) for piece in message.split("..."))
                self.assertTrue(re.search(pattern, source), "no message of the library says this")


class Srun(unittest.TestCase):
    """Only srun's variables are here, so MPI starts each task as a job of its own, as Open MPI 5 does under srun."""

    def test_with_no_pmi_server(self):
        warning, error = [
            line for line in run(PROGRAM, env=TWO_TASKS, status=1).stderr.splitlines() if "isomem" in line
        ]
        self.assertIn("srun has started no PMI server; if MPI fails to start, use srun --mpi=pmix", warning)
        self.assertIn("the launcher started 2 processes, but MPI sees one; use srun --mpi=pmix", error)

    def test_only_the_first_task_warns(self):
        self.assertNotIn("warning", run(PROGRAM, env=TWO_TASKS | {"SLURM_PROCID": 1}, status=1).stderr)

    def test_mpirun_inside_a_step_is_left_alone(self):
        self.assertNotIn("srun", run(ISOMEM_RUN, "-np", 2, PROGRAM, env=TWO_TASKS).stderr)


if __name__ == "__main__":
    unittest.main()
