"""The library's error codes as exceptions."""

from typing import NoReturn


class Error(RuntimeError):
    """A failure in the library. The message names the PE, the call and the cause."""


class InvalidArgumentError(Error, ValueError):
    """The library refused an argument."""


class UnsupportedError(Error):
    """The library cannot do that with this memory, team or machine."""


class OutOfMemoryError(Error, MemoryError):
    """A symmetric heap has no room. Every PE gets this, and the heap stays usable."""


class MismatchError(Error):
    """The PEs made different calls. The error sticks to the team."""


class CollectiveTimeoutError(Error, TimeoutError):
    """A PE did not come within the team's timeout. The error sticks to the team."""


class PeerError(Error):
    """A PE failed, died or was interrupted. The error sticks to the team."""


class AbortedError(Error):
    """This PE has aborted the team. The error sticks to it."""


_BY_CODE: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    4: UnsupportedError,
    5: OutOfMemoryError,
    6: MismatchError,
    7: CollectiveTimeoutError,
    8: PeerError,
    12: AbortedError,
}


def error_class(code: int) -> type[Error]:
    return _BY_CODE.get(code, Error)


def fail(code: int, message: str) -> NoReturn:
    """Raises the exception of a SHMEMX_ERROR_ code, for the extension."""
    raise error_class(code)(message)
