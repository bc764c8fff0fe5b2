"""Teams, and the symmetric memory that each one holds."""

import array
import gc
import numbers
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

from . import _core
from ._errors import Error

INVALID = -1
_LONGEST_TIMEOUT = 1e9


def read_int(call: str, name: str, number: Any) -> int:
    if not isinstance(number, numbers.Integral):
        raise TypeError(f"isomem.{call}: {name} is {number!r}, allowed an integer")
    if not -(2**31) <= int(number) < 2**31:
        raise ValueError(f"isomem.{call}: {name} is {number}, allowed an integer of 32 bits")
    return int(number)


def read_timeout(call: str, name: str, seconds: Any) -> float:
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"isomem.{call}: {name} is {seconds!r}, allowed a number of seconds")
    if not 0 <= float(seconds) <= _LONGEST_TIMEOUT:
        raise ValueError(f"isomem.{call}: {name} is {seconds}, allowed 0 for no limit, or up to 1e9 seconds")
    return float(seconds)


def _ints(call: str, name: str, pes: Iterable[int]) -> bytes:
    try:
        return array.array("i", map(operator.index, pes)).tobytes()
    except (TypeError, OverflowError) as cause:
        raise TypeError(f"isomem.{call}: {name} is {pes!r}, allowed a list of the numbers of PEs") from cause


class Lease:
    """What every array on one block of symmetric memory refers to. Once it is gone, this PE has dropped the block."""


class Blocks:
    """A team's blocks, in the same order on every PE.

    Garbage collection happens at a different time on each PE, so it only sets a flag. The PEs compare their flags in
    calls that are collectives anyway, and release what all have dropped.
    """

    def __init__(self, team: int) -> None:
        self._team = team
        self._blocks: list[tuple[weakref.ref[Lease], Callable[[], None]]] = []
        self._dropped: set[int] = set()  # the ids of dead references

    def __len__(self) -> int:
        return len(self._blocks)

    def add(self, release: Callable[[], None]) -> Lease:
        lease = Lease()
        dropped = self._dropped
        self._blocks.append((weakref.ref(lease, lambda reference: dropped.add(id(reference))), release))
        return lease

    def held_here(self) -> int:
        return sum(reference() is not None for reference, _ in self._blocks)

    def reclaim(self) -> None:
        if not self._blocks:
            return
        flags = bytearray(len(self._blocks))
        if self._dropped:
            flags[:] = (id(reference) in self._dropped for reference, _ in self._blocks)
        _core.all_reduce(self._team, flags, flags, "min", None, None)
        index = len(flags)
        while (index := flags.rfind(1, 0, index)) >= 0:
            reference, release = self._blocks.pop(index)
            self._dropped.discard(id(reference))
            release()


class Team:
    """An ordered set of PEs. `isomem.WORLD` has them all, and `split` and `isomem.create_team` make others.

    One thread at a time makes its collectives. Any may call `check`, `set_timeout` and `abort`.
    """

    def __init__(self, handle: int) -> None:
        self.handle = handle
        """The team's shmem_team_t, for extensions."""
        self.stands_alone = False
        """Whether it is apart from the world: made by `create_team` or `shrink`, or split from such a team."""
        self._blocks = Blocks(handle)
        self._meeting: object = None  # kept, since it may hold the server of the others' store
        self._rank = -1
        self._pes: tuple[int, ...] = ()

    def _open(self) -> Self:
        self._rank, self._pes, self.stands_alone = _core.team_describe(self.handle)
        live_teams.append(self)
        return self

    def _close(self) -> None:
        live_teams.remove(self)
        self._pes, self._meeting = (), None
        self._blocks = Blocks(self.handle)
        if self is not WORLD:
            self.handle = INVALID

    @property
    def pes(self) -> tuple[int, ...]:
        """The world's number of each PE. In a team that stands alone, their own."""
        if not self._pes:
            _core.team_check(self.handle)  # says why there are none
        return self._pes

    def my_pe(self) -> int:
        """This PE's number in the team."""
        return self._rank if self.pes else -1

    def n_pes(self) -> int:
        return len(self.pes)

    def split(self, pes: Iterable[int] | None = None, *, color: int | None = None, key: int = 0) -> "Team | None":
        """Makes a team of these PEs of this one, in this order. All pass the same; those left out get None.

        Or makes a team for each `color`, ordered by `key` and then as here. A PE with a negative color gets None.
        """
        if pes is not None and color is None and not key:
            handle = _core.team_create(self.handle, _ints("Team.split", "pes", pes))
        elif pes is None and color is not None:
            color, key = read_int("Team.split", "color", color), read_int("Team.split", "key", key)
            handle = _core.team_split(self.handle, color, key)
        else:
            raise TypeError("isomem.Team.split: give either pes, or a color and perhaps a key")
        return None if handle == INVALID else Team(handle)._open()

    def shrink(self, excluded: Iterable[int] = ()) -> "Team":
        """Makes a team that stands alone of the other PEs, in their order. Only they call it. Works after an error."""
        return Team(_core.team_shrink(self.handle, _ints("Team.shrink", "excluded", excluded)))._open()

    def set_timeout(self, seconds: float | None) -> None:
        """How long this PE's calls wait for another PE, those under way too. None or 0 is no limit."""
        _core.team_set_timeout(
            self.handle, 0 if seconds is None else read_timeout("Team.set_timeout", "seconds", seconds)
        )

    def abort(self) -> None:
        """Ends this PE's pending calls, and makes later ones raise AbortedError. Then shrink or destroy the team."""
        _core.team_abort(self.handle)

    def suspend(self) -> None:
        """A collective that gives the team's scratch back to the GPU. Until `resume`, launch no graph that uses it."""
        _core.team_suspend(self.handle)

    def resume(self) -> None:
        """A collective that takes the scratch again."""
        _core.team_resume(self.handle)

    def check(self) -> None:
        """Raises the error that has stuck to the team, if any. It never waits, and so suits replays of a graph."""
        _core.team_check(self.handle)

    def destroy(self) -> None:
        """A collective, unless the team stands alone. Drop its arrays and routers first. Works after an error."""
        if self is WORLD:
            raise ValueError("isomem.Team.destroy: the world cannot be destroyed; call isomem.finalize()")
        if held := self._blocks_in_use():
            raise Error(f"isomem.Team.destroy: {held} of the team's symmetric arrays or routers are still in use")
        try:
            _core.team_destroy(self.handle)
        finally:
            # Another thread's call may have stood in the way.
            if self in live_teams and not _core.team_exists(self.handle):
                self._close()

    def _blocks_in_use(self) -> int:
        if self._blocks.held_here():
            gc.collect()
        if _core.team_failed(self.handle) or self.stands_alone:
            return self._blocks.held_here()
        self._blocks.reclaim()
        return len(self._blocks)

    def __repr__(self) -> str:
        if self._pes and self.stands_alone:
            return f"<isomem.Team of {len(self._pes)} PEs, standing alone>"
        return f"<isomem.Team of PEs {list(self._pes)}>" if self._pes else "<isomem.Team, not live>"


WORLD = Team(0)
live_teams: list[Team] = []
