"""How a call becomes a custom operator that keeps its place in a compiled graph, and that autograd knows of."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from .. import _core
from .._interop import refuse_gradient, tracing
from ._order import do_nothing, library, namespace, run_in_order

Kernel = TypeVar("Kernel", bound=Callable[..., None])
Pairs = Sequence[tuple[str, str]]


def _define_inner(name: str, schema: str, kernel: Callable[..., None]) -> Any:
    """An operator for `run_in_order`, which passes a token before the kernel's arguments."""
    # The strides that the eager call would see, and not some that the compiler likes better.
    library.define(f"{name}(Tensor(t!) token, {schema}) -> ()", tags=(torch.Tag.needs_exact_strides,))
    for device in ("CPU", "CUDA"):
        library.impl(name, lambda token, *arguments: kernel(*arguments), device)
    library.impl(name, do_nothing, "Meta")
    return getattr(namespace, name).default


# torch.compile would wrap an exception that is raised while it traces in one of its own, so the graph raises it.
_refuse = _define_inner("_refuse_gradient", "str call, str name", refuse_gradient)


def _refuse_overlap(call: str, name: str) -> NoReturn:
    raise ValueError(f"isomem.{call}: {name} may not overlap what the call writes")


_refuse_shared = _define_inner("_refuse_overlap", "str call, str name", _refuse_overlap)


class _Use(NamedTuple):
    parameter: Any
    place: int | None  # in a list
    tensor: Tensor


def _uses(parameters: Sequence[Any], arguments: Sequence[Any]) -> Iterator[_Use]:
    for parameter, argument in zip(parameters, arguments, strict=False):  # PyTorch drops defaults at the end
        if isinstance(argument, Tensor):
            yield _Use(parameter, None, argument)
        elif isinstance(argument, list):
            yield from (_Use(parameter, index, item) for index, item in enumerate(argument) if isinstance(item, Tensor))


def _is_eager(tensors: list[Tensor]) -> bool:
    is_plain = all(type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors)
    return is_plain and not tensors[0].is_meta and not torch._C._len_torch_dispatch_stack()


def make(kernel: Callable[..., None], *arguments: Any) -> None:
    """Calls a kernel that `operator` has taken, through PyTorch's dispatcher only if something may be tracing."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if tensors and not tracing() and _is_eager(tensors):
        kernel(*arguments)
    else:
        getattr(namespace, kernel.__name__)(*arguments)


def _overlap(one: Tensor, other: Tensor) -> bool:
    return bool(one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes)


def _is_in_place(one: Tensor, other: Tensor, team: int) -> bool:
    """They are the same bytes, or the smaller is this PE's part of the larger."""
    part, whole = (one, other) if one.nbytes < other.nbytes else (other, one)
    offset = 0 if part.nbytes == whole.nbytes else _core.team_describe(team)[0] * part.nbytes
    return bool(part.data_ptr() == whole.data_ptr() + offset)


def _keep_apart(parameters: Sequence[Any], arguments: Sequence[Any], in_place: Pairs) -> Sequence[Any]:
    """Inductor lets an operator write into a tensor in place of its clone, even if the operator reads that too."""
    uses = list(_uses(parameters, arguments))
    written: dict[int, list[_Use]] = {}  # by storage
    for use in uses:
        if use.parameter.is_write:
            written.setdefault(use.tensor.untyped_storage().data_ptr(), []).append(use)

    def clash(read: _Use, write: _Use) -> bool:
        if not _overlap(read.tensor, write.tensor):
            return False
        named = {parameter.name: argument for parameter, argument in zip(parameters, arguments, strict=False)}
        may = (read.parameter.name, write.parameter.name) in in_place
        return not (may and _is_in_place(read.tensor, write.tensor, named["team"]))

    result = list(arguments)
    for read in uses:
        others = () if read.parameter.is_write else written.get(read.tensor.untyped_storage().data_ptr(), ())
        if any(clash(read, write) for write in others):
            index = [parameter.name for parameter in parameters].index(read.parameter.name)
            copy, items = read.tensor.clone(), result[index]
            result[index] = copy if read.place is None else [*items[: read.place], copy, *items[read.place + 1 :]]
    return result


def operator(
    schema: str,
    public_name: str | None = None,
    *,
    apart: Sequence[str] = (),
    in_place: Pairs = (),
    in_list: str = "{name}[{index}]",
) -> Callable[[Kernel], Kernel]:
    """Defines the operator of the kernel's name, which runs on the device of its first tensor.

    Messages use the public name, and `in_list` for a tensor in a list. The tensors named in `apart` are only read, and
    may overlap none that is written. `in_place` pairs a tensor that is read with one that may be written over it.
    """

    def name_of(use: _Use) -> str:
        name: str = use.parameter.name.removesuffix("_in")
        return name if use.place is None else in_list.format(name=name, index=use.place)

    def define(kernel: Kernel) -> Kernel:
        def run_compiled(*arguments: Any) -> None:
            kernel(*_keep_apart(parameters, arguments, in_place))

        name = kernel.__name__
        call, run = public_name or name, _define_inner(f"_run_{name}", schema, run_compiled)
        parameters = run._schema.arguments[1:]

        def expand(*arguments: Any) -> None:
            uses = list(_uses(parameters, arguments))
            if not uses or _is_eager([use.tensor for use in uses]):
                return kernel(*arguments)
            # The kernel minds autograd too, but it runs only once the backward pass has been traced.
            device = uses[0].tensor.device
            written = {id(use.tensor): use.tensor for use in uses if use.parameter.is_write}
            for use in uses:
                if use.tensor.requires_grad and torch.is_grad_enabled():
                    if torch.compiler.is_exporting():
                        refuse_gradient(call, name_of(use))
                    return run_in_order(call, device, _refuse, call, name_of(use))
                if use.parameter.name in apart and id(use.tensor) in written:
                    if torch.compiler.is_exporting():
                        _refuse_overlap(call, name_of(use))
                    return run_in_order(call, device, _refuse_shared, call, name_of(use))
            run_in_order(call, device, run, *arguments)
            torch.autograd.graph.increment_version(list(written.values()))

        library.impl(library.define(f"{name}({schema}) -> ()"), expand, "CompositeImplicitAutograd")
        return kernel

    return define
