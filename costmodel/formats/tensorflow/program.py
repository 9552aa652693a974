"""A TensorFlow graph once its calls are expanded, before anything is known of its tensors."""

from typing import Any, Literal

from msgspec import Struct

from costmodel.errors import CostModelError
from costmodel.formats.tensorflow import registry
from costmodel.formats.tensorflow.attributes import Attributes
from costmodel.formats.tensorflow.registry import Proto, Signature
from costmodel.graph.node import ROOT, Port, Region
from costmodel.graph.tensor import DType
from costmodel.interpreter.rules import REQUIRED


class FlatNode(Struct, gc=False):
    """A NodeDef of the graph, or one copy of a NodeDef of a function."""

    id: str
    op: str
    proto: Proto
    attributes: Attributes
    inputs: list[Port]
    after: list[str]
    region: str = ROOT
    function: str = ""
    """The function whose body it is from."""
    depth: int = 0
    """How many calls it lies in."""
    construct: Literal["", "call", "loop", "branch"] = ""
    """Set once its functions are expanded. Its inputs are then, for n results:
    call: the n results; loop: n initial values, n results of the body, the test; branch: the choice, n for each arm."""
    members: tuple[str, ...] = ()
    """The nodes that came from its functions."""
    effects: tuple[str, ...] = ()
    """The members that run for their side effects."""
    input_regions: tuple[str, ...] = ()
    output_regions: tuple[str, ...] = ()

    @property
    def signature(self) -> Signature | None:
        return self.attributes.signature

    @property
    def takes_reference(self) -> bool:
        """Whether its first operand is a TensorFlow 1 variable itself."""
        return bool(self.signature and self.signature.inputs[0].is_ref)

    def attr(self, name: str, default: Any = REQUIRED) -> Any:
        """An attribute's value, or the op's default for it, or `default`."""
        known = self.attributes.values
        if (found := known[name] if name in known else self.attributes.attr(name)) is not REQUIRED:
            return found
        if default is REQUIRED:
            raise self.error(f"its attribute {name!r} is missing")
        return default

    def listed(self, *names: str) -> list[Any]:
        """The first of these attributes that is a list with something in it."""
        for name in names:
            if (found := self.attributes.attr(name)) and isinstance(found, list):
                return found
        return []

    def dtype(self, code: Any) -> DType:
        """The datatype that one of its attributes names."""
        if dtype := registry.dtype_of(code) if isinstance(code, int) else None:
            return dtype
        raise self.error(f"datatype {str(code).strip()[:40]} is not one that we know")

    def needs(self) -> list[str]:
        """The nodes that it waits for, then those that it reads."""
        names = self.after.copy()
        for port in self.inputs:
            names.append(port.node)
        return names

    def error(self, cause: str) -> CostModelError:
        return CostModelError(f"node {self.id!r} ({self.op}): {cause}")


class Loop(Struct):
    """A While node, or the nodes of a TensorFlow 1 frame."""

    name: str
    test: str
    body: str
    carried: dict[Port, tuple[Port, Port]] = {}
    """For each value as the loop sees it, its first value and its next."""
    condition: Port | None = None
    exits: list[str] = []
    """The Exit nodes of a frame."""


class Branch(Struct):
    """An If or Case node, or the Switch nodes on one predicate. A false predicate takes arm 0."""

    choice: Port
    arms: list[str]


class Program(Struct):
    nodes: dict[str, FlatNode]
    outputs: list[str] = []
    ops: set[str] = set()
    """Those of its nodes, and perhaps more."""
    is_signature: bool = False
    """It holds only what a signature runs, so no initialisers."""
    captured: dict[str, tuple[int, Proto | None]] = {}
    """The placeholders that stand for variables, with the datatype and the shape of each."""
    loaders: set[str] = set()
    """Placeholders that do nothing but set a variable, as Keras makes them for `set_weights`."""
    idle: set[str] = set()
    """Placeholders that nothing reads. Freezing leaves one for each variable that a loop had captured."""
    regions: dict[str, Region] = {}
    loops: dict[str, Loop] = {}
    branches: dict[str, Branch] = {}
    schedule: list[FlatNode | Loop] = []
    """An order to run in. A loop stands after its last node and before whatever uses its results."""

    def enclosing(self, region: str) -> list[str]:
        """A region and those around it, innermost first, ending with the root."""
        chain = [region]
        while chain[-1] != ROOT:
            chain.append(self.regions[chain[-1]].parent)
        return chain
