"""Proof that all PEs are in the backward pass of the same call.

Autograd visits only what this PE's loss depends on. Were a PE to skip a call, the backward passes of two calls of one
size would pair up, and give wrong gradients in silence. So the PEs agree on a number for each call, its ticket, and
compare tickets before its backward pass sends anything. Tickets are tensors and are compared where they live, so no
host waits, and a PE that replays a CUDA graph can meet one that does not.
"""

import itertools

import torch
from torch import Tensor

from .. import _core
from ._define import make, operator

# Programs make no calls with these, so extension/call.c knows from them that an error is about tickets.
_LENGTH = 13
_REFUSED_COUNT = -7654321012345

_serials = itertools.count(1)


@operator("Tensor(a!) ticket, int team", "torch.functional")
def _take_ticket(ticket: Tensor, team: int) -> None:
    # Each PE counts for all of its teams, and not in replays, so their numbers differ.
    words = ticket.fill_(next(_serials)).view(torch.uint64)
    _core.all_reduce(team, words, words, "max", None, None)


@operator("Tensor ticket, int team, int pes", "torch.functional")
def _check_ticket(ticket: Tensor, team: int, pes: int) -> None:
    least = torch.empty_like(ticket)
    _core.all_reduce(team, ticket.view(torch.uint64), least.view(torch.uint64), "min", None, None)
    # A bad count is the one way in which a value on a GPU becomes an error on every PE, and leaves the GPU usable.
    counts = (least[:1] != ticket[:1]).expand(pes) * _REFUSED_COUNT
    _core.all_to_all_v(team, ticket.new_empty(0), ticket.new_empty(0), counts, None, torch.empty_like(counts), None)


def take(device: torch.device, team: int) -> Tensor:
    ticket = torch.empty(_LENGTH, dtype=torch.int64, device=device)
    make(_take_ticket, ticket, team)
    return ticket


def check(ticket: Tensor, team: int, pes: int) -> None:
    make(_check_ticket, ticket, team, pes)
