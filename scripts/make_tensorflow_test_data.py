"""Write the graphs in tests/data/tensorflow, and what TensorFlow says of them. Needs TensorFlow.

python scripts/make_tensorflow_test_data.py
"""

import gzip
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow_op_zoo import op_zoo

v1 = tf.compat.v1
DATA = Path(__file__).parents[1] / "tests/data/tensorflow"
IMAGE, TRIPS = (2, 8, 6, 4), 5


def save(name: str, content: bytes) -> None:
    (DATA / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def weights(*shape: int) -> Any:
    return tf.constant(np.random.default_rng(shape).normal(0, 0.3, shape), tf.float32)


def conv(x: Any, size: int = 3) -> Any:
    return tf.nn.relu(tf.nn.conv2d(x, weights(size, size, 4, 4), 1, "SAME"))


def image() -> Any:
    return v1.placeholder(tf.float32, IMAGE, name="x")


def repeat(body: Callable[[Any], Any], x: Any, trips: Any = TRIPS, name: str = "loop") -> Any:
    return tf.while_loop(lambda i, _: i < trips, lambda i, h: (i + 1, body(h)), (0, x), name=name)[1]


def unrolled() -> Any:
    x = conv(image())
    for _ in range(TRIPS):
        x = conv(x)
    return x


def loop_gradient() -> Any:
    kernel = weights(3, 3, 4, 4)
    y = repeat(lambda h: tf.tanh(tf.nn.conv2d(h, kernel, 1, "SAME")), image())
    return tf.gradients(tf.reduce_sum(y), kernel)[0]


def branch(choice: Any) -> Any:
    x = conv(image())
    return conv(tf.cond(choice, lambda: conv(x, 5), lambda: conv(x, 1), name="choose"))


def case() -> Any:
    x, index = conv(image()), v1.placeholder(tf.int32, (), name="index")
    return tf.switch_case(index, [lambda: conv(x, 1), lambda: conv(x, 5), lambda: x], name="choose")


def branch_gradient() -> Any:
    x, kernel, flag = image(), weights(3, 3, 4, 4), v1.placeholder(tf.bool, (), name="flag")
    y = tf.cond(flag, lambda: tf.tanh(tf.nn.conv2d(x, kernel, 1, "SAME")), lambda: x * tf.reduce_sum(kernel))
    return tf.gradients(tf.reduce_sum(y), kernel)[0]


def scan() -> Any:
    steps, kernel = v1.placeholder(tf.float32, (None, 2, 4), name="x"), weights(4, 4)
    return tf.scan(lambda state, step: tf.tanh(state @ kernel + step), steps, tf.zeros((2, 4)), name="loop")


def mixed_body(h: Any) -> Any:
    """Ops with axes, masks and vectors, whose operands are made inside the loop."""
    parts = tf.split(conv(h) * weights(4), 2, axis=3)
    return tf.pad(tf.concat(parts[::-1], -1)[:, 1:, :, :], [[0, 0], [0, 1], [0, 0], [0, 0]])


CONTROL_FLOW: dict[str, Callable[[], Any]] = {
    "loop": lambda: repeat(conv, conv(image())),
    "open_loop": lambda: repeat(conv, conv(image()), v1.placeholder(tf.int32, (), name="trips")),
    "nested_loop": lambda: repeat(lambda h: repeat(conv, h, 3, "inner"), conv(image())),
    "mixed_loop": lambda: repeat(mixed_body, image()),
    "loop_gradient": loop_gradient,
    "branch": lambda: branch(v1.placeholder(tf.bool, (), name="flag")),
    "decided_branch": lambda: branch(tf.constant(1) > tf.constant(2)),
    "branch_gradient": branch_gradient,
    "case": case,
    "scan": scan,
}


def as_v2(build: Callable[[], Any]) -> Any:
    """Builds with While and If, inside a graph that otherwise has frames."""
    v1.enable_control_flow_v2()
    try:
        return tf.function(build)()
    finally:
        v1.disable_control_flow_v2()


def choose(x: Any) -> Any:
    return as_v2(lambda: tf.cond(tf.constant(1) > tf.constant(2), lambda: conv(x, 5), lambda: conv(x, 1)))


def twice_nested(body: Callable[[Any], Any]) -> Any:
    return repeat(lambda h: repeat(body, h, 3, "inner"), image())


BOTH_KINDS: dict[str, Callable[[], Any]] = {
    "if_after_frame": lambda: choose(repeat(conv, image())),
    "if_in_frames": lambda: twice_nested(choose),
    "while_in_frames": lambda: twice_nested(lambda h: as_v2(lambda: repeat(conv, h, 2, "innermost"))),
}


def graph_def(build: Callable[[], Any]) -> bytes:
    with tf.Graph().as_default() as graph:
        tf.identity(build(), name="y")
    return bytes(graph.as_graph_def().SerializeToString(deterministic=True))


class Model(tf.Module):
    """Two nested calls of one block, and a second signature."""

    def __init__(self) -> None:
        self.kernel, self.bias, self.head = (tf.Variable(weights(*shape)) for shape in ((3, 3, 4, 4), (4,), (4, 3)))

    @tf.function
    def block(self, x: Any) -> Any:
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, 1, "SAME"), self.bias))

    @tf.function(input_signature=[tf.TensorSpec((None, *IMAGE[1:]), name="image")])
    def classify(self, x: Any) -> Any:
        return tf.reduce_mean(self.block(self.block(x)), (1, 2)) @ self.head

    @tf.function(input_signature=[tf.TensorSpec((None, *IMAGE[1:]), name="image")])
    def features(self, x: Any) -> Any:
        return self.block(x)


def saved_model() -> None:
    model = Model()
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder, {"serving_default": model.classify, "features": model.features})
        shutil.make_archive(str(DATA / "saved_model"), "zip", folder)
    frozen = convert_variables_to_constants_v2(model.classify.get_concrete_function())
    save("saved_model_frozen.pb", frozen.graph.as_graph_def().SerializeToString(deterministic=True))


def training_meta_graph() -> None:
    """A queue, a variable with its initialiser, an optimiser, a summary and a saver."""
    with tf.Graph().as_default():
        queue = tf.queue.FIFOQueue(8, [tf.float32], shapes=[(16, 32)])
        queue.enqueue(tf.exp(v1.placeholder(tf.float32, (16, 32), name="raw"), name="prepare"))
        kernel = v1.get_variable("kernel", (32, 8), use_resource=False)
        loss = tf.reduce_sum(tf.matmul(queue.dequeue(), kernel, name="logits"), name="loss")
        v1.train.AdamOptimizer().minimize(loss, name="train")
        v1.summary.scalar("norm", tf.norm(kernel))
        v1.global_variables_initializer()
        save("training.meta", v1.train.Saver().export_meta_graph(strip_default_attrs=True).SerializeToString())


def zoo() -> None:
    """One graph of many ops, and the shapes that running it gave."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        feeds, tensors = op_zoo()
        shapes = {tensor.name: np.shape(session.run(tensor, feeds)) for tensor in tensors}
    save("zoo.pb", graph.as_graph_def().SerializeToString(deterministic=True))
    save("zoo.json", json.dumps(shapes).encode())


def main() -> None:
    saved_model()
    v1.disable_eager_execution()
    save("unrolled.pb", graph_def(unrolled))
    zoo()
    for version, enable in (("v2", v1.enable_control_flow_v2), ("v1", v1.disable_control_flow_v2)):
        enable()
        for name, build in CONTROL_FLOW.items():
            if (name, version) != ("case", "v1"):  # Case has no frames form
                save(f"{name}_{version}.pb", graph_def(build))
    for name, build in BOTH_KINDS.items():
        save(f"{name}.pb", graph_def(build))
    training_meta_graph()


if __name__ == "__main__":
    main()
