"""The dashboard's state, driven without Streamlit."""

import json
import random
from argparse import ArgumentParser
from urllib.parse import parse_qs

import pytest

import costmodel
from costmodel.analysis.compare import compare
from costmodel.analysis.findings import run_trials
from costmodel.cli import arguments
from costmodel.hardware.catalog import parse_device
from costmodel.lessons.examples import EXAMPLES
from costmodel.pricing.scenario import OPTIONS
from costmodel.ui import baselines, link
from costmodel.ui.cache import MOST_RESULTS
from costmodel.ui.comparing import BEFORE_ALL
from costmodel.ui.editor_text import EditorText
from costmodel.ui.loading import missing_shapes
from costmodel.ui.messages import in_page_words
from tests.graphs import FLOAT, GraphDefWriter

BATCH = ("dims", "batch")
DEVICE_FILE = b'name = "Mine"\nmemory_gb = 8\nmemory_bandwidth_gbs = 123\npeak_tflops.vector.fp32 = 4\n'


def dense(inputs=20, outputs=30, *, rows=-1, name="x"):
    """rows × inputs × outputs multiply-adds."""
    g = GraphDefWriter()
    g.op("Relu", g.op("MatMul", g.input(rows, inputs, name=name), g.weights(inputs, outputs), name="product"))
    return g.binary()


def opened(query=""):
    return link.restore(parse_qs(query, keep_blank_values=True))


def with_upload(content, query="", name="model.pb"):
    state = opened(f"upload=1&{query}")
    state.open_file(name, content)
    return state


def saved(state):
    return json.dumps(state.estimate.to_json()).encode()


def said(state, kind):
    return " ".join(message.text for message in state.messages if message.kind == kind)


def add_own_device(state):
    state.add_device(lambda device_id: parse_device(DEVICE_FILE, "mine.toml", device_id), "mine", "device file")


def comparison(state):
    return compare(*map(state.sides.estimate, state.sides.pair))


def findings(state):
    return {finding.kind: finding for finding in run_trials(state.estimate, state.at_batch()).found}


def test_a_broken_file_leaves_everything_as_it_was():
    state = with_upload(dense(), "batch=4&device=t4")
    before = state.estimate, link.query_of(state, "Overview")
    state.open_file("cut.pb", dense()[:30])
    assert (state.estimate, link.query_of(state, "Overview")) == before
    state.choose_device("l4")  # perhaps while the file was still being read
    assert said(state, "error").endswith("Still showing model.pb.")
    state.open_sample("dense_layer")
    assert state.messages == []


def test_sizes_carry_only_to_the_same_inputs_and_that_is_said():
    state = with_upload(dense(), "batch=64")
    state.open_file("wider.pb", dense(outputs=40))
    assert state.estimate.totals.macs == 64 * 20 * 40
    assert said(state, "neutral") == "It has the same inputs as model.pb, so it keeps batch 64."
    for other in (dense(inputs=10, outputs=60), dense(name="image"), dense(rows=1)):
        state = with_upload(dense(), "batch=64")
        state.open_file("other.pb", other)
        assert state.estimate.totals.macs == 600


def test_a_sample_doesnt_lose_the_upload():
    state = with_upload(dense(), "batch=64")
    state.open_sample("dense_layer")
    state.reopen_upload()
    assert state.estimate.totals.macs == 64 * 20 * 30


def test_what_belongs_to_a_graph_ends_with_it():
    state = with_upload(dense())
    state.open_profile("times.csv", b"name,time_us\nproduct,20")
    state.of_graph.selected, state.of_graph.kept_nodes = "product", ("product",)
    state.set_sizes({BATCH: 2})
    assert state.of_graph.profile
    state.open_file("model.pb", dense(outputs=40))
    assert (state.of_graph.profile, state.of_graph.selected, state.of_graph.kept_nodes) == (None, None, ())


def test_a_sample_brings_its_device_only_if_the_user_chose_none():
    state = opened("sample=dense_layer")
    state.open_sample("transposes_cancel")
    assert (state.device.id, "V100" in said(state, "neutral")) == ("v100-sxm2", True)
    add_own_device(state)
    state.open_sample("reshape_blocks")
    assert state.estimate.device.name == "Mine"
    assert "from a file" in said(opened(link.query_of(state, "Overview")), "warning")


def test_sizes_that_load_only_together_can_be_given_one_by_one(g):
    g.op("MatMul", g.input(4, -1, name="a"), g.input(-1, 5, name="b"))
    state = with_upload(g.binary(), "batch=3&dim=a:1=3")
    state.set_sizes({("dims", "a:1"): 7})
    state.choose_device("t4")
    assert state.estimate.totals.macs == 4 * 3 * 5
    assert "last sizes that worked" in said(state, "error")
    state.set_sizes({BATCH: 7})
    assert (state.estimate.totals.macs, state.messages) == (4 * 7 * 5, [])


def test_an_input_without_a_shape_is_missing_until_it_is_given(g):
    g.op("MatMul", g.op("Placeholder", name="x", dtype=FLOAT, shape=None), g.weights(20, 30))
    state = with_upload(g.binary())
    assert [setting.name for setting in missing_shapes(state.graph)] == ["x"]
    state.set_sizes({("inputs", "x"): "10x20"})
    assert (missing_shapes(state.graph), state.estimate.totals.macs) == ([], 10 * 20 * 30)


@pytest.mark.parametrize("order", ["graph first", "estimate first", "estimate in the sidebar", "graph as A"])
def test_a_graph_takes_the_settings_of_the_saved_estimate_that_it_is_compared_with(order):
    document = saved(with_upload(dense(), "device=t4&batch=512&precision=fp16&runtime=eager"))
    state = opened("sample=dense_layer")
    steps = {
        "graph first": [(state.open_file, "model.pb", dense()), (baselines.open_baseline, state, "a.json", document)],
        "estimate first": [
            (baselines.open_baseline, state, "a.json", document),
            (state.open_file, "model.pb", dense()),
        ],
        "estimate in the sidebar": [
            (state.open_file, "a.json", document),
            (baselines.keep_as_baseline, state),
            (state.open_file, "model.pb", dense()),
        ],
        "graph as A": [(state.open_file, "a.json", document), (baselines.open_baseline, state, "model.pb", dense())],
    }
    for action, *values in steps[order]:
        action(*values)
    assert comparison(state).verdict.startswith("B takes the same time")
    assert comparison(state).unlike == ""


def test_what_the_user_set_wins_over_a_saved_estimate_and_the_verdict_names_it():
    state = with_upload(dense(), "device=l4&precision=bf16")
    baselines.open_baseline(state, "a.json", saved(with_upload(dense(), "device=t4&batch=8&precision=fp16")))
    assert link.query_of(state, "Compare") == "upload=1&device=l4&batch=8&precision=bf16"
    assert said(state, "neutral") == "The sidebar took these from the saved estimate: batch 8."
    assert comparison(state).verdict.endswith("only A has NVIDIA T4, fp16; only B has NVIDIA L4, bf16.")


def test_two_files_share_their_settings_until_they_are_unlinked():
    state = with_upload(dense())
    baselines.keep_as_baseline(state)
    state.open_file("model.pb", dense(inputs=40))
    state.set_sizes({BATCH: 100})
    state.choose_device("t4")
    result = comparison(state)
    assert (result.a.name, result.b.name) == ("model.pb", "model.pb (2)")
    assert (result.a.totals.macs, result.b.totals.macs, result.unlike) == (100 * 20 * 30, 100 * 40 * 30, "")
    baselines.link_sides(state, False)
    state.set_sizes({BATCH: 200})
    assert comparison(state).unlike == "The settings differ: only A has batch 100; only B has batch 200."


def test_a_side_that_was_kept_from_the_same_file_stays_as_it_was():
    state = with_upload(dense(), "device=t4")
    baselines.keep_as_baseline(state)
    state.choose_device("l4")
    assert comparison(state).a.device.id == "t4"


def test_after_apply_the_baseline_is_what_the_card_started_from():
    state = opened("sample=dense_layer&device=t4&batch=64")
    first = state.estimate
    baselines.keep_as_baseline(state)
    for kind in ("precision", "fusion"):
        cards = findings(state)
        baselines.apply_finding(state, cards[kind])
        assert (state.sides.baseline, state.estimate.time_s) == (cards[kind].before, cards[kind].after.time_s)
    assert state.sides.estimate(BEFORE_ALL) is first
    baselines.apply_finding(state, cards["batch"])  # a card that was drawn before the last Apply
    assert state.estimate.batch == 64


def test_a_session_keeps_only_its_last_few_results():
    state = opened("upload=1")
    for size in range(1, 12):
        state.open_file("model.pb", dense(size))
        baselines.keep_as_baseline(state)
    assert max(map(len, [state.comparing.kept, *state.cache.results.values()])) == MOST_RESULTS


@pytest.mark.parametrize(
    ("query", "settings"),
    [
        ("sample=dense_layer&device=t4&batch=8&precision=fp16", {"dims": {"batch": 8}, "precision": "fp16"}),
        (
            "sample=dense_layer&device=t4&fusion=auto&best-layout=1&runtime=eager&no-tf32=1&unit-weights=1",
            {"fusion": "auto", "best_layout": True, "runtime": "eager", "tf32": False, "unit_weights": True},
        ),
        ("sample=dense_layer&device=t4&fetch=dense/MatMul", {"fetch": ["dense/MatMul"]}),
        ("sample=transposes_cancel&device=t4&batch=2", {"batch": 2}),
        ("sample=mobilenet_v2&device=t4&batch=", {}),
    ],
)
def test_a_link_is_restored_and_written_again_as_it_was(query, settings):
    state = opened(query)
    assert (state.messages, state.estimate.settings, link.query_of(state, "Overview")) == ([], settings, query)


@pytest.mark.parametrize(
    "part", ["batch=0", "batch=x", f"batch={2**60}", "dim=depth=3", "dim=3", "fetch=nothing", "fusion=yes", "peak=7"]
)
def test_a_bad_part_of_a_link_is_named_and_the_rest_holds(part):
    state = opened(f"sample=dense_layer&precision=fp16&{part}")
    assert said(state, "error").startswith(f"This link's {part.partition('=')[0]} was left out")
    assert state.estimate.settings == {"precision": "fp16"}


def test_messages_name_the_sidebar_and_not_flags():
    assert in_page_words("Give the real size (--dim NAME=N).") == "Give the real size in the sidebar."
    assert in_page_words("give the profile's sizes (--batch, --dim).") == "give the profile's sizes in the sidebar."
    assert in_page_words("leave out --signature") == "leave out “Signature” in the sidebar"
    assert in_page_words("Give the sizes (--batch N, --dim sequence=N).") == "Give the sizes in the sidebar."
    assert in_page_words("leave out --dim past") == "leave out “Size of past” in the sidebar"
    assert in_page_words("once is assumed (--trips)") == "once is assumed; change that in the sidebar"
    assert in_page_words("trtexec --exportProfile") == "trtexec --exportProfile"


def test_the_editor_keeps_texts_that_were_replaced():
    editor = EditorText()
    editor.type("first", editor.version)
    editor.start_from(EXAMPLES["TensorFlow"])
    editor.type("first, and a late word", editor.version - 1)
    assert (editor.text, editor.earlier) == (EXAMPLES["TensorFlow"], ["first, and a late word"])
    editor.type("second", editor.version)
    editor.start_from(editor.earlier[0])
    assert (editor.text, editor.earlier) == ("first, and a late word", ["second"])


FILES = {"open.pb": dense(), "wider.pb": dense(outputs=64), "fixed.pb": dense(16, rows=4), "cut.pb": dense()[:30]}
SAMPLES = ("dense_layer", "transposes_cancel", "quantised_cnn")
WHAT_IFS = {
    name: (option.default, *option.choices) if option.choices else (True, False)
    for name, option in OPTIONS.items()
    if option.flag and option.kind in ("choice", "switch")
}


class User:
    """Acts at random, and remembers which graph and which device it should be seeing."""

    def __init__(self, seed):
        self.random, self.state = random.Random(seed), opened("sample=dense_layer")
        self.graph, self.device = "dense_layer", None

    def upload(self):
        name = self.random.choice(list(FILES))
        self.state.open_file(name, FILES[name])
        self.graph = self.graph if name == "cut.pb" else name

    def open_sample(self):
        self.graph = self.random.choice(SAMPLES)
        self.state.open_sample(self.graph)

    def choose_device(self):
        self.device = self.random.choice(["t4", "l4", "a100-sxm-80gb", "v100-sxm2"])
        self.state.choose_device(self.device)

    def set_batch(self):
        self.state.set_sizes({self.state.graph.batch.slot: self.random.choice([None, 2, 64, -1])})  # -1 is refused

    def set_what_if(self):
        name = self.random.choice(list(WHAT_IFS))
        self.state.set_option(name, self.random.choice(WHAT_IFS[name]))

    def apply(self):
        if cards := [card for card in findings(self.state).values() if card.options]:
            baselines.apply_finding(self.state, card := self.random.choice(cards))
            assert self.state.estimate.time_s == pytest.approx(card.after.time_s)
            assert self.state.sides.baseline is card.before

    def keep(self):
        baselines.keep_as_baseline(self.state)

    def open_as_a(self):
        other = with_upload(dense(), "device=h100-sxm&batch=32&fusion=auto")
        baselines.open_baseline(self.state, *self.random.choice([("a.json", saved(other)), *FILES.items()]))

    def link_sides(self):
        baselines.link_sides(self.state, self.random.random() < 0.5)

    def reload(self):
        self.state = opened(link.query_of(self.state, "Learn"))
        if self.graph in FILES:
            self.state.open_file(self.graph, FILES[self.graph])
        self.device = None


def on_the_command_line(query, graph):
    """A URL's parameters are the command line's flags."""
    switches = {option.flag for option in OPTIONS.values() if option.kind == "switch"}
    flags = [
        f"--{name}" if name in switches else f"--{name}={value}"
        for name, values in parse_qs(query).items()
        for value in values
        if name not in ("sample", "upload")
    ]
    arguments.add_settings(parser := ArgumentParser())
    options = parser.parse_args(flags)
    return costmodel.estimate(arguments.scenario(options).load(FILES.get(graph, graph)), arguments.load_device(options))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_graph_the_figures_and_the_url_always_agree(seed):
    user = User(seed)
    actions = [getattr(user, name) for name in vars(User) if not name.startswith("_")]
    for _ in range(40):
        user.random.choice(actions)()
        state, query = user.state, link.query_of(user.state, "Overview")
        assert query.startswith("upload=1&" if user.graph in FILES else f"sample={user.graph}&")
        assert user.graph in (state.source.sample, state.source.name)
        assert user.device in (None, state.estimate.device.id)
        assert state.estimate.totals == on_the_command_line(query, user.graph).totals

        sides = state.sides
        if sides.pair and state.comparing.is_linked and sides.can_link(sides.pair[0]):
            other = sides.estimate(sides.pair[0])
            assert other.device.id == state.device.id
            assert other.scenario.only("graph", "device") == state.estimate.scenario.only("graph", "device")


def test_another_graph_opens_though_it_cannot_be_trained_as_the_last_was():
    state = opened("sample=reshape_blocks&train=1&freeze=conv1&recompute=full")
    assert state.estimate.settings == {"train": True, "recompute": "full", "freeze": ["conv1"]}
    state.open_file("model.pb", dense(rows=8))
    assert state.estimate.settings == {"train": True, "recompute": "full"}
    assert "All of its weights are trained" in state.messages[-1].text

    state.open_sample("quantised_cnn")
    assert state.estimate.settings == {}
    assert "Training is turned off" in state.messages[-1].text
    assert "recompute" not in link.query_of(state, "Overview")
