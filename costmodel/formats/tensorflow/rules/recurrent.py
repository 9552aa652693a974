"""Recurrent cells and layers that run as one op."""

from collections.abc import Sequence

from costmodel import ops
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.graph.operation import Operation, Weight
from costmodel.graph.record import changed
from costmodel.interpreter.rules import Result
from costmodel.ops.elementwise import FUNCTIONS

_WEIGHTS = ("w", "wci", "wcf", "wco", "b", "w_ru", "w_c", "b_ru", "b_c", "params")


def _layers(op: Op, mode: str, *, rows: int, features: Sequence[int], units: int) -> Operation:
    """`mode` is cuDNN's name for the cell: `lstm`, `gru`, `rnn_tanh` or `rnn_relu`."""
    cell, _, activation = mode.partition("_")
    operation = ops.recurrent(
        cell,
        rows=rows,
        features=features,
        units=units,
        dtype=op[1].dtype,
        activations=[FUNCTIONS[activation]] if activation else [],
        peepholes=op.attr("use_peephole", False),
        gradient="Backprop" in op.name,
    )
    return changed(operation, weights=tuple(map(Weight, op.indices(*_WEIGHTS))))


@rule("LSTMBlockCell GRUBlockCell")
def cell(op: Op) -> Result:
    (batch, features), state = op.ranked(0, 2), op.ranked(1, 2)
    operation = _layers(op, "lstm" if "LSTM" in op.name else "gru", rows=batch, features=[features], units=state[1])
    return Result(operation, [state] * len(op.dtypes))


@rule("BlockLSTM BlockLSTMV2")
def block_lstm(op: Op) -> Result:
    steps, batch, features = op.ranked(1, 3)
    units = op.ranked(2, 2)[1]
    known = op.x.numbers is not None
    operation = _layers(op, "lstm", rows=(op.scalar(0) if known else steps) * batch, features=[features], units=units)
    assumed = "" if known else "the longest sequence is taken to fill every step"
    return Result(operation, [(steps, batch, units)] * len(op.dtypes), assumed=assumed)


@rule([f"CudnnRNN{backward}{version}" for backward in ("", "Backprop") for version in ("", "V2", "V3")])
def cudnn_rnn(op: Op) -> Result:
    first, second, features = op.ranked(0, 3)
    state = op.ranked(1, 3)
    directions = 2 if op.attr("direction") == "bidirectional" else 1
    layers = state[0 if op.attr("time_major", True) else 1] // directions
    units = state[2]
    widths = [features if layer == 0 else directions * units for layer in range(min(layers, 1024))]
    operation = _layers(op, op.attr("rnn_mode"), rows=first * second * directions, features=widths, units=units)
    assumed = "its projection is not counted" if op.attr("num_proj", 0) else ""
    if "Backprop" in op.name:
        return Result(operation, [value.shape for value in op.inputs[:4]], assumed=assumed)
    outputs = [(first, second, directions * units), state, op[2].shape, (0,), (0,)]
    return Result(operation, outputs[: len(op.dtypes)], assumed=assumed)
