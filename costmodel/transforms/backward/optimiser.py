"""The optimiser of a training step: its state, master weights, and one update for each trained parameter."""

from collections.abc import Mapping, Sequence

from costmodel import ops
from costmodel.graph.builder import Value
from costmodel.graph.node import ROOT, Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import FLOAT32, Tensor
from costmodel.graph.training import TrainedParameter
from costmodel.graph.work import Role, Stored
from costmodel.transforms.backward.parameters import contents, first_user
from costmodel.transforms.backward.step import StepBuilder
from costmodel.transforms.recipe import OPTIMISERS


def add_optimiser(
    step: StepBuilder, trained: Sequence[str], gradients: Mapping[Port, Value], optimiser: str, *, has_masters: bool
) -> tuple[TrainedParameter, ...]:
    """With master weights, each gradient is widened to fp32 as soon as it is whole."""
    backward_pass, found = list(step.added.values()), []
    position = {node.id: index for index, node in enumerate(backward_pass)}
    for name in trained:
        parameter, gradient = _outside_shared_loops(step, step.forward.by_id[name]), gradients[Port(name)]
        if has_masters and gradient.dtype != FLOAT32:
            after = _when_whole(step, parameter, backward_pass, position[gradient.port.node])
            widening = ops.cast(gradient, dtype=FLOAT32)
            widened = step.insert(after, parameter, "gradient_cast", widening, [gradient.port])
            gradient = Value(Port(widened.id), widened.outputs[0])
        found.append(_add_update(step, parameter, gradient, optimiser, has_masters))
    return tuple(found)


def _outside_shared_loops(step: StepBuilder, parameter: Node) -> Node:
    """The parameter as if stored where it is updated: in its stack of layers, but in no other loop or branch."""
    stack = next((region.id for region in step.forward.enclosing(parameter.region) if region.is_stack), ROOT)
    return changed(parameter, region=stack, scope=parameter.scope or first_user(step.forward, parameter).scope)


def _when_whole(step: StepBuilder, parameter: Node, backward_pass: Sequence[Node], made: int) -> str:
    """The node that makes a gradient or, if that sums it over the trips of a loop, the loop's last node."""
    own = step.mirror(parameter.region, "backward")
    while backward_pass[made].region != own and made + 1 < len(backward_pass) and backward_pass[made + 1].region != own:
        made += 1
    return backward_pass[made].id


def _add_update(
    step: StepBuilder, parameter: Node, gradient: Value, optimiser: str, has_master: bool
) -> TrainedParameter:
    weight = contents(parameter)
    tensor = Tensor(FLOAT32 if has_master else weight.dtype, weight.shape)

    def stored(name: str, role: Role) -> Value:
        operation = Operation("stored", Stored(role, "variable", updated=True), (tensor,))
        return Value(Port(step.add(parameter, name, operation, (), "optimiser").id), tensor)

    masters = [stored("master_weight", Role.MASTER_WEIGHT)] if has_master else []
    state = [stored(name, Role.OPTIMISER_STATE) for name in OPTIMISERS[optimiser]]
    operands = [gradient, *masters, *state, Value(Port(parameter.id), parameter.outputs[0])]
    operation = ops.optimise(optimiser, *operands, steps=("cast",) if has_master else ())
    if has_master:  # the 16-bit copy is only written
        operation = changed(operation, reads=(*operation.reads[:-1], (len(operands) - 1, 0)))
    update = step.add(parameter, optimiser, operation, [operand.port for operand in operands], "optimiser")
    master = masters[0].port.node if masters else ""
    return TrainedParameter(parameter.id, gradient.port, update.id, master, tuple(one.port.node for one in state))
