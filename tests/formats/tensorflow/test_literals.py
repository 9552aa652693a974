"""Small constants are read as TensorFlow stores them. NumPy writes the bytes."""

import ml_dtypes
import numpy as np
import pytest
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from costmodel.formats.tensorflow.values import literal
from costmodel.graph.tensor import INT32, dtype_named

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
NUMBERS = {
    "bool": [True, False, True],
    "int8": [-128, 0, 127],
    "uint8": [0, 128, 255],
    "int16": [-32768, 1, 32767],
    "int32": [-(2**31), 1, 2**31 - 1],
    "int64": [-(2**63), 1, 2**63 - 1],
    "float16": [-2.5, 2**-24, 65504.0],
    "bfloat16": [-2.5, 2**-100, 2.0**127],
    "float32": [-2.5, 2**-149, float("inf")],
    "float64": [-2.5, 0.1, 1e308],
}


@pytest.mark.parametrize("name", NUMBERS)
def test_packed_bytes_give_their_numbers(name):
    proto = TensorProto(tensor_content=np.array(NUMBERS[name], HALVES.get(name, name)).tobytes())
    assert literal(proto, dtype_named(name), (3,)) == tuple(NUMBERS[name])


@pytest.mark.parametrize("name", HALVES)
def test_a_list_of_16_bit_floats_holds_their_bits(name):
    proto = TensorProto(half_val=np.array(NUMBERS[name], HALVES[name]).view(np.uint16).tolist())
    assert literal(proto, dtype_named(name), (3,)) == tuple(NUMBERS[name])


def test_a_short_list_repeats_its_last_number_and_an_empty_one_means_zeros():
    assert literal(TensorProto(int_val=[1, 2]), INT32, (2, 2)) == (1, 2, 2, 2)
    assert literal(TensorProto(), INT32, (2,)) == (0, 0)


@pytest.mark.parametrize(("size", "problem"), [(7, "no whole number of elements"), (12, "has 3 elements")])
def test_bytes_that_do_not_fill_the_shape_are_refused(size, problem):
    with pytest.raises(ValueError, match=problem):
        literal(TensorProto(tensor_content=bytes(size)), INT32, (2,))
