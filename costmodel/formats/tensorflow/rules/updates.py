"""Ops that update a variable or a tensor in place: assignments, scatters and optimiser steps."""

from costmodel import ops
from costmodel.formats.names import named_alike
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.registry import RESOURCE, code_of, op_names
from costmodel.formats.tensorflow.rules.indexing import combiner
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.interpreter.assumed import batch_axis
from costmodel.interpreter.rules import Result
from costmodel.ops.movement import COPY
from costmodel.ops.optimisers import NESTEROV

_OPTIMISERS = named_alike("Momentum KerasMomentum ProximalAdagrad Adadelta Adam Ftrl AddSign PowerSign") | {
    "GradientDescent": "sgd",
    "ProximalGradientDescent": "proximal_sgd",
    "Adagrad": "adagrad_without_epsilon",
    "AdagradV2": "adagrad",
    "AdagradDA": "adagrad_dual_averaging",
    "AdamWithAmsgrad": "amsgrad",
    "AdaMax": "adamax",
    "RMSProp": "rmsprop",
    "CenteredRMSProp": "centred_rmsprop",
    "FtrlV2": "ftrl_with_shrinkage",
}
_APPLY = {
    f"{prefix}Apply{name}": ours
    for name, ours in _OPTIMISERS.items()
    for prefix in ("", "Sparse", "Resource", "ResourceSparse")
    if f"{prefix}Apply{name}" in op_names()
}
_SCATTERS = [
    name
    for name in op_names()
    if name.startswith(("Scatter", "ResourceScatter", "TensorScatter")) and name != "ScatterNd"
]


def _updating(op: Op, operation: Operation) -> Result:
    """An op on a TensorFlow 1 variable gives the variable back, and one on a handle gives nothing."""
    if not op.takes_variable:
        return Result(operation, [op.x.shape])
    return Result(changed(operation, note=""), [op.x] if op.dtypes else [])


@rule("Assign AssignVariableOp")
def assign(op: Op) -> Result:
    if batch_axis(op[1].shape) is not None:  # a state with a row for each sample can't follow a new batch size
        op.same_shape(op.contents(0).shape, op[1].shape, "the variable and its value")
    return _updating(op, changed(ops.update_slice(op.contents(0), op[1]), kind="assign", work=COPY))


@rule("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp")
def accumulate(op: Op) -> Result:
    value = Value(op[1].dtype, op.same_shape(op.contents(0).shape, op[1].shape, "the variable and the update"))
    return _updating(op, ops.update_slice(value, value, combine=combiner(op)))


@rule("StridedSliceAssign ResourceStridedSliceAssign TensorStridedSliceUpdate")
def assign_slice(op: Op) -> Result:
    return _updating(op, ops.without_indices(ops.update_slice(op.contents(0), op[4])).on(0, 4))


@rule(_SCATTERS, "InplaceUpdate InplaceAdd InplaceSub")
def scatter(op: Op) -> Result:
    x, positions, updates = op.contents(0), op[1], op[2]
    has_coordinates = "Nd" in op.name or op.name.startswith("Tensor")
    if not updates.shape and not has_coordinates:  # one value for all the rows
        updates = Value(updates.dtype, positions.shape + x.shape[1:])
    axes = positions.shape[-1] if has_coordinates and positions.rank > 1 else 1
    return _updating(op, ops.scatter(x, positions, updates, combine=combiner(op), axes=axes))


@rule(_APPLY)
def optimise(op: Op) -> Result:
    assert op.node.signature
    arguments = enumerate(op.node.signature.inputs)
    state = [place for place, argument in arguments if argument.is_ref or argument.type == code_of(RESOURCE)]
    gradient = op.index("grad", "delta") or 0
    steps = NESTEROV if op.attr("use_nesterov", False) else ()
    operation = ops.optimise(_APPLY[op.name], op[gradient], *map(op.contents, state), steps=steps)
    if "Sparse" in op.name:
        operation = ops.without_indices(operation)
    else:
        op.same_shape(op.contents(0).shape, op[gradient].shape, "the variable and its gradient")
    return _updating(op, operation.on(gradient, *state))
