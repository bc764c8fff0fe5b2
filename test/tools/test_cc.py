"""isomem-cc and isomem-c++ in the build tree. The build suite tries the installed ones."""

import shlex
import unittest

from commands import BUILD, SOURCE, InFolder, run

CC, CXX = BUILD / "tools/isomem-cc", BUILD / "tools/isomem-c++"


class Wrappers(InFolder):
    def command(self, wrapper, *arguments):
        self.mock("compiler", r"""printf '%s\0' "${0##*/}" "$@" """)
        for name in {"cc", "c++", "nvcc"} - {path.name for path in self.bin.iterdir()}:
            (self.bin / name).symlink_to("compiler")
        env = {"PATH": self.path, "ISOMEM_CC": None, "ISOMEM_CXX": None, "ISOMEM_NVCC": None}
        return run(wrapper, *arguments, env=env, cwd=self.folder).stdout.split("\0")[:-1]

    def test_a_program_builds_and_runs(self):
        run(CXX, "-x", "c++", SOURCE / "test/build/user/sum.c", "-o", self.folder / "sum")
        self.assertEqual(run(self.folder / "sum").stdout, "sum 1\n")

    def test_the_compiler_follows_the_input(self):
        (self.folder / "host.o").write_text("plain")
        (self.folder / "kernel.o").write_text("__cudaRegisterFatBinary")
        for wrapper, arguments, compiler in [
            (CC, ["a.c", "host.o", "-o", "odd.cu"], "cc"),
            (CXX, ["a.cpp"], "c++"),
            (CC, ["a.c", "b.cu"], "nvcc"),
            (CXX, ["-x", "cu", "a.cpp"], "nvcc"),
            (CC, ["host.o", "kernel.o"], "nvcc"),
        ]:
            with self.subTest(arguments):
                self.assertEqual(self.command(wrapper, *arguments)[0], compiler)

    def test_the_library_is_added_only_to_a_link(self):
        self.assertIn("-lisomem", self.command(CC, "a.c"))
        for arguments in ["-c", "a.c"], ["-E", "a.c"], ["-dc", "a.cu"], ["--version"]:
            self.assertNotIn("-lisomem", self.command(CC, *arguments))

    def test_arguments_stay_text(self):
        words = ["-DA=$(touch x)", "my file.c", "", "-DB='*'"]
        self.assertEqual(self.command(CC, "-c", *words)[-4:], words)
        self.assertEqual(shlex.split(run(CC, "--showme", "-c", *words).stdout)[-4:], words)

    def test_an_architecture_is_added_only_if_none_is_given(self):
        def architectures(*arguments):
            return [word for word in self.command(CC, *arguments) if "sm_" in word]

        self.assertEqual(architectures("-arch=sm_89", "a.cu"), ["-arch=sm_89"])
        self.assertNotEqual(architectures("a.cu"), [])

    def test_a_host_file_takes_nvccs_architectures(self):
        flags = ["-arch=sm_90", "-gencode", "arch=compute_80,code=sm_80", "-c", "a.cpp", "-o", "-arch=odd"]
        self.assertEqual([word for word in self.command(CXX, *flags) if word in flags], flags[3:])

    def test_a_missing_compiler_is_named(self):
        result = run(CC, "a.cu", env={"ISOMEM_NVCC": self.folder / "absent"}, status=127)
        self.assertIn("absent was not found", result.stderr)


if __name__ == "__main__":
    unittest.main()
