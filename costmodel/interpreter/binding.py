"""Gives a program's inputs their shapes, from what its file declares and what the user says."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from costmodel import units
from costmodel.errors import CostModelError, pick
from costmodel.graph.graph import Setting
from costmodel.graph.layout import IMAGE_RANKS, DataFormat, permuted
from costmodel.graph.tensor import Shape


class GivenSizes(Protocol):
    """The user's --batch, --dim and --input."""

    @property
    def batch(self) -> int | None: ...

    @property
    def dims(self) -> Mapping[str, int]: ...

    @property
    def inputs(self) -> Mapping[str, Shape]: ...


class Declared(NamedTuple):
    """An input as its file declares it. A dimension is a size, a name, or None; `dims` is None if the rank is open."""

    name: str
    dims: tuple[int | str | None, ...] | None
    aliases: tuple[str, ...] = ()
    recorded: tuple[int | None, ...] = ()
    """The shape that it had when the file was saved, if that is noted. An open dimension takes its size from there."""


class Bound(NamedTuple):
    """An input's shape, and which of its axes were assumed. An assumed rank gives a scalar."""

    shape: Shape
    assumed_axes: frozenset[int] = frozenset()
    assumed_rank: bool = False


class Binding(Struct):
    inputs: dict[str, Bound] = {}
    settings: list[Setting] = []
    warnings: list[str] = []
    replaced_batch: int | None = None
    """The batch size that the file fixes, if the user gave another. Every op must follow, or the reader refuses."""
    batch: int | None = None
    """The size that replaces it."""
    replaced_sizes: dict[int, int] = {}
    """Each size that the file fixes or records for an input and the user replaced, with the new one."""


_Dims = tuple[int | str, ...]
_FIXED_BATCH = ""
"""While sizes are bound, the name of the leading dimension of a graph that was frozen at a batch size."""


def bind_inputs(declared: Sequence[Declared], options: GivenSizes) -> Binding:
    """Give every input a whole shape. An unnamed dimension is called `batch` if it leads, else `INPUT:AXIS`.

    The settings describe the result in full: given again, they make the same shapes.
    """
    names = {alias: one.name for one in declared for alias in (*one.aliases, one.name)}
    given = {
        names[name if name in names else pick("input", name, names)]: tuple(shape)
        for name, shape in options.inputs.items()
    }
    dims = {one.name: _named_dims(one) for one in declared if one.dims is not None}
    for name, shape in given.items():
        _check(name, dims.get(name), shape)
    open_dims = list(dict.fromkeys(dim for shape in dims.values() for dim in shape if isinstance(dim, str)))
    in_file = _recorded_sizes(declared, dims)
    if (fixed := _fixed_batch(dims)) is not None:
        in_file[_FIXED_BATCH] = fixed
        dims = {name: (_FIXED_BATCH, *shape[1:]) if shape[:1] == (fixed,) else shape for name, shape in dims.items()}
    leading = list(dict.fromkeys(shape[0] for shape in dims.values() if shape and isinstance(shape[0], str)))

    binding = Binding()
    asked = _asked_sizes(options, open_dims, leading)
    binding.warnings += _overridden(options, asked, dims, given)
    sizes = _sizes_of_given_shapes(dims, given) | asked
    if _FIXED_BATCH in sizes and sizes[_FIXED_BATCH] == fixed:
        del sizes[_FIXED_BATCH]
    binding.replaced_sizes = {old: sizes[dim] for dim, old in in_file.items() if sizes.get(dim, old) != old}
    if _FIXED_BATCH in sizes:
        binding.replaced_batch, binding.batch = fixed, sizes[_FIXED_BATCH]

    def setting(option: Literal["batch", "dims"], name: str, dim: str) -> Setting:
        if dim in sizes:
            return Setting(option, name, sizes[dim], "given")
        return Setting(option, name, in_file.get(dim, 1), "file" if dim in in_file else "assumed")

    if fixed is not None:
        binding.settings.append(setting("batch", "batch", _FIXED_BATCH))
    known = in_file | sizes
    for name in (one.name for one in declared):
        bound = _bound(dims[name], known) if name in dims else Bound((), assumed_rank=True)
        binding.inputs[name] = Bound(given[name]) if name in given else bound
        if name in given and (name not in dims or given[name] != bound.shape):
            binding.settings.append(Setting("inputs", name, given[name], "given"))
        elif name not in dims:
            binding.settings.append(Setting("inputs", name, (), "assumed"))
            binding.warnings.append(f"Input {name!r} declares no shape and is taken as a scalar; give it (--input).")
    binding.settings += [setting("dims", dim, dim) for dim in open_dims]
    if missing := [dim for dim in open_dims if dim not in known]:
        option = "--batch" if set(missing) <= set(leading) else "--dim NAME=N"
        binding.warnings.append(f"Assumed to be 1: {units.some(missing, most=6)}. Give the real size ({option}).")
    return binding


def _fixed_batch(dims: Mapping[str, _Dims]) -> int | None:
    """Where no input has an open leading dimension, the leading size of the one with the most axes."""
    leading = [shape[0] for shape in sorted(dims.values(), key=len, reverse=True) if shape]
    sizes = [size for size in leading if isinstance(size, int)]
    return sizes[0] if sizes and sizes == leading else None


def _recorded_sizes(declared: Sequence[Declared], dims: Mapping[str, _Dims]) -> dict[str, int]:
    """Of the open dimensions for which the file records one and the same size everywhere."""
    found: dict[str, set[int]] = {}
    for one in declared:
        if one.recorded and len(one.recorded) == len(dims.get(one.name, ())):
            for dim, size in zip(dims[one.name], one.recorded, strict=True):
                if isinstance(dim, str) and size is not None:
                    found.setdefault(dim, set()).add(size)
    return {dim: sizes.pop() for dim, sizes in found.items() if len(sizes) == 1}


def _asked_sizes(options: GivenSizes, open_dims: Sequence[str], leading: Sequence[str]) -> dict[str, int]:
    """What --batch and --dim say. A --dim may give one of several leading dimensions a size of its own."""
    sizes = {pick("unknown dimension", name, open_dims): size for name, size in options.dims.items()}
    if not options.batch:
        return sizes
    others = [dim for dim in leading if sizes.get(dim, options.batch) != options.batch]
    for dim in others:
        if others == leading or "batch" in dim.lower():
            raise _contradiction(f"--batch {options.batch}", f"--dim {dim}={sizes[dim]}")
    return dict.fromkeys(leading, options.batch) | sizes


def _sizes_of_given_shapes(dims: Mapping[str, _Dims], given: Mapping[str, Shape]) -> dict[str, int]:
    """The first shape to give a dimension a size decides. A fixed batch is only that of an input with the most axes."""
    sizes: dict[str, int] = {}
    most_axes = max(map(len, dims.values()), default=0)
    for name, shape in given.items():
        for dim, size in zip(dims.get(name, ()), shape, strict=False):
            if isinstance(dim, str) and (dim != _FIXED_BATCH or (size and len(shape) == most_axes)):
                sizes.setdefault(dim, size)
    return sizes


def _overridden(
    options: GivenSizes, asked: Mapping[str, int], dims: Mapping[str, _Dims], given: Mapping[str, Shape]
) -> list[str]:
    """Warnings of the inputs that --batch or a --dim doesn't reach. It is refused if --input overrules it in all."""
    warnings, named = [], {name.strip().lower() for name in options.dims}
    for dim, size in asked.items():
        flag = f"--dim {dim}={size}" if dim.lower() in named else f"--batch {size}"
        users = [name for name, shape in dims.items() if dim in shape]
        others = [name for name in users if name in given and given[name][dims[name].index(dim)] != size]
        if others == users:
            raise _contradiction(flag, f"--input {others[0]}={'x'.join(map(str, given[others[0]]))}")
        if others:
            warnings.append(f"{flag} was not applied to {units.some(others)}: --input gives another size.")
    if not options.batch:
        return warnings
    leading = {name: shape[0] for name, shape in dims.items() if shape}
    if not any(isinstance(dim, str) for dim in leading.values()):
        return [*warnings, "The batch size has no effect: no input of this graph declares a leading dimension."]
    if _FIXED_BATCH in asked:
        others = [name for name, dim in leading.items() if dim != _FIXED_BATCH]
    else:
        others = [name for name, dim in leading.items() if isinstance(dim, str) and asked[dim] != options.batch]
    others += [name for name, shape in given.items() if name not in dims and shape and shape[0] != options.batch]
    if others:
        warnings.append(f"The batch size was not applied to {units.some(others)}: another leading size.")
    return warnings


def _contradiction(first: str, second: str) -> CostModelError:
    return CostModelError(f"{first} and {second} give the same dimension two sizes; leave one of them out")


def _named_dims(declared: Declared) -> _Dims:
    def name_of(axis: int) -> str:
        return f"{declared.name}:{axis}" if axis else "batch"

    return tuple([name_of(axis) if dim is None else dim for axis, dim in enumerate(declared.dims or ())])


def _bound(dims: _Dims, sizes: Mapping[str, int]) -> Bound:
    shape, assumed = [], []
    for axis, dim in enumerate(dims):
        shape.append(sizes.get(dim, 1) if isinstance(dim, str) else dim)
        if isinstance(dim, str) and dim not in sizes:
            assumed.append(axis)
    return Bound(tuple(shape), frozenset(assumed)) if assumed else Bound(tuple(shape))


def _check(name: str, dims: _Dims | None, shape: Shape) -> None:
    """Refuse a shape that contradicts the file. Only the leading size may differ from a declared one."""
    if dims is None:
        return
    fixed = [(dim, size) for dim, size in zip(dims[1:], shape[1:], strict=False) if isinstance(dim, int)]
    if len(dims) != len(shape) or any(dim != size for dim, size in fixed):
        declared = " × ".join(map(str, dims)) or "a scalar"
        raise CostModelError(f"input {name!r} is declared as {declared}, which {units.shape(shape)} contradicts")


def derived_size(name: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a dimension that is named by a sum of products of others, such as `past + seq` or `2*n - 1`."""
    if not re.fullmatch(r"\s*\w+(\s*[-+*]\s*\w+)+\s*", name):
        return None
    known = {word: int(word) for word in re.findall(r"\b[0-9]{1,18}\b", name)} | dict(sizes)
    if not all(word in known for word in re.findall(r"\w+", name)):
        return None
    terms = re.findall(r"([-+]?)([^-+]+)", name)
    total = sum((-1 if sign == "-" else 1) * prod(known[f.strip()] for f in term.split("*")) for sign, term in terms)
    return max(total, 0)


def refuse_other_layout(declared: Sequence[Declared], given: Mapping[str, Shape]) -> None:
    """Refuse an image's shape that is given as NCHW where the model takes NHWC, or the other way round."""
    for name, dims, *_ in declared:
        shape = given.get(name, ())
        if not dims or len(shape) != len(dims) or len(shape) not in IMAGE_RANKS or _fits(dims, shape):
            continue
        for data_format in DataFormat:
            if _fits(dims, meant := permuted(shape, data_format.crossing(len(shape)))):
                raise CostModelError(
                    f"input {name!r} is declared as {' × '.join(str(dim or '?') for dim in dims)}, which "
                    f"{units.shape(shape)} contradicts: that looks like {data_format.spelled(len(shape))}, and the "
                    f"model takes {data_format.other.spelled(len(shape))}. Try {'x'.join(map(str, meant))}"
                )


def _fits(dims: Sequence[int | str | None], shape: Shape) -> bool:
    return all(dim == size for dim, size in zip(dims[1:], shape[1:], strict=True) if isinstance(dim, int))
