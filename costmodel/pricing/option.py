"""How one field of a `Scenario` is declared, and how its value is read from and written to text and JSON."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

from costmodel import limits
from costmodel.errors import CostModelError, pick
from costmodel.formats.options import parse_shape
from costmodel.graph.record import record
from costmodel.graph.tensor import Shape

Stage = Literal["load", "graph", "device"]
"""Whether an option is for reading the file, changes the graph, or says how the device is driven."""
Kind = Literal["count", "name", "names", "counts by name", "shapes by name", "choice", "switch"]
PlanKind = Literal["serving", "training"]


@record
class Option:
    """How one field of a scenario is given and shown."""

    stage: Stage
    kind: Kind
    flag: str
    """After `--` on the command line, and as it is in a page's URL. Empty for one that only findings set."""
    label: str
    help: str
    phrase: str
    """How a value that is set reads in a heading. `{}` stands for the value, and `{name}` for an entry's name."""
    choices: tuple[str, ...] = ()
    metavar: str = ""
    default: Any = None
    is_rare: bool = False
    """The sidebar keeps it under "More"."""
    needs: str = ""
    """The switch without which it has no effect, and isn't shown. On the command line, giving it turns that on."""
    unset: str = "as in the file"
    """What a choice without a default means while none is made."""
    plans: tuple[PlanKind, ...] = ()
    """The kinds of plan that it belongs to. Their pages show it, and the sidebar doesn't."""

    @property
    def is_repeatable(self) -> bool:
        return self.kind in ("names", "counts by name", "shapes by name")

    def parse(self, text: str) -> Any:
        """A value as it is typed or, for a repeatable option, one entry of it. A switch is `1` or `0`."""
        if self.kind == "choice":
            return pick(self.label.lower(), text, self.choices)
        if self.kind == "switch":
            return self.default != (pick("value", text, ("0", "1")) == "1")
        if self.kind in ("name", "names"):
            return text
        if self.kind == "count":
            return _whole_number(text, "")
        name, _, value = text.rpartition("=")
        if not name.strip():
            raise CostModelError(f"expected NAME=VALUE, but got {text!r}")
        return name.strip(), parse_shape(value) if self.kind == "shapes by name" else _whole_number(value, name)

    def spell(self, value: Any) -> list[str]:
        """The texts that `parse` makes this value of. Empty for the default."""
        if value == self.default:
            return []
        if self.kind == "shapes by name":
            return [f"{name}={'x'.join(map(str, shape)) or '[]'}" for name, shape in value]
        if self.kind == "counts by name":
            return [f"{name}={count}" for name, count in value]
        return list(value) if self.kind == "names" else ["1" if self.kind == "switch" else str(value)]

    def checked(self, value: Any) -> Any:
        """A value from Python or from JSON, in the immutable form that a scenario holds."""
        if self.kind == "switch":
            return bool(value)
        if value is None or value == "":
            return self.default
        if self.kind == "choice":
            return self.parse(str(value))
        if self.kind == "count" and self.stage != "load":  # the readers check the sizes
            if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= limits.TOKENS:
                raise CostModelError(
                    f"--{self.flag} must be a whole number from 1 to {limits.TOKENS:,}, but is {value!r}"
                )
            return int(value)
        if self.kind == "shapes by name":
            return tuple((name, _shape(shape)) for name, shape in dict(value).items())
        if self.kind == "counts by name":
            return tuple(dict(value).items())
        if self.kind == "names":
            return (value,) if isinstance(value, str) else tuple(value)
        return value

    def to_json(self, value: Any) -> Any:
        if self.kind == "shapes by name":
            return {name: list(shape) for name, shape in value}
        if self.kind == "counts by name":
            return dict(value)
        return list(value) if self.kind == "names" else value


def _shape(shape: Sequence[int] | str) -> Shape:
    return parse_shape(shape) if isinstance(shape, str) else tuple(shape)


def _whole_number(text: str, name: str) -> int:
    try:
        return int(text)
    except ValueError:
        where = f" after {name.strip()}=" if name else ""
        raise CostModelError(f"expected a whole number{where}, but got {text!r}") from None
