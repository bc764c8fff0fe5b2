"""The argument by which a kernel knows its team."""

import triton.language as tl

from .. import _core, _runtime
from .._teams import WORLD, Team, read_int

_MOST_PROGRAMS_PER_SM = 32


class Context:
    """A team, as an argument of a kernel. A launch with it raises any error that has stuck to the team.

    It attaches the GPU as `isomem.init_gpu` does, if the team has none. Otherwise making one is a local matter.
    """

    dtype = tl.int64  # Triton takes any object with this and data_ptr as a pointer

    def __init__(self, team: Team = WORLD) -> None:
        if not isinstance(team, Team):
            raise TypeError(f"isomem.triton.Context: team is {team!r}, allowed an isomem.Team")
        self.team = team
        _runtime.attach(team.handle, None)
        self.data_ptr()

    def data_ptr(self) -> int:
        return _core.team_descriptor(self.team.handle)

    def max_programs(self, per_sm: int = 1) -> int:
        """The largest grid for a kernel that waits, if an SM holds `per_sm` of its programs.

        A larger one may fill the GPU with programs that wait, and leave no room for those that they wait for.
        """
        call = "triton.Context.max_programs"
        if not 1 <= read_int(call, "per_sm", per_sm) <= _MOST_PROGRAMS_PER_SM:
            raise ValueError(f"isomem.{call}: per_sm is {per_sm}, allowed 1..{_MOST_PROGRAMS_PER_SM}")
        return _core.resident_blocks(self.team.handle, per_sm)
