"""Compiles the torch.distributed backend for this PyTorch, unless that has been done, and prints the file's path."""

import argparse
import sys

from .._errors import Error
from ._build import load

if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m isomem.torch", description=__doc__).parse_args()
    try:
        print(load().__file__)
    except Error as error:
        sys.exit(str(error))
