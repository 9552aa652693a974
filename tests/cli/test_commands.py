import csv
import json
import subprocess
import sys

import pytest

from tests.graphs import DATA


def test_estimate_prints_a_summary_and_the_dearest_ops(run):
    printed = run("estimate", "resnet50", "--top", 3, "--unroll")
    assert "3.86 GMAC" in printed
    assert "228 more" in printed  # 231 ops do work


def test_json_has_the_documented_keys(run):
    result = json.loads(run("estimate", "dense_layer", "--batch", 8, "--format", "json"))
    assert result["schema"] == 1
    assert set(result["totals"]) == {
        "macs",
        "useful_macs",
        "flops",
        "bytes",
        "roofline_s",
        "time_s",
        "parameters",
        "peak_memory_bytes",
    }
    (row,) = (op for op in result["ops"] if op["op"] == "MatMul")
    assert row["outputs"] == [{"dtype": "float32", "shape": [8, 4096]}]
    assert row["formulas"]["macs"] == "M × N × K = 8 × 4,096 × 4,096 = 134,217,728"


def test_flags_reach_the_reader_and_the_what_ifs(run):
    def totals(*arguments):
        return json.loads(run("estimate", *arguments, "--format", "json"))["totals"]

    assert totals(DATA / "open_loop_v2.pb.gz", "--trips", "loop=3")["macs"] == 4 * 9 * 2 * 8 * 6 * 4 * 4
    layer = ("dense_layer", "--input", "x=4096x4096")
    assert totals(*layer, "--precision", "FP16")["bytes"] * 2 == totals(*layer)["bytes"]
    assert totals(*layer, "--fusion", "auto")["bytes"] == 4 * (3 * 4096 * 4096 + 4096)
    assert totals(*layer, "--fusion", "auto", "--no-tf32")["roofline_s"] == pytest.approx(
        (2 * 4096 + 2) * 4096**2 / 19.5e12
    )
    assert totals(*layer, "--runtime", "eager")["time_s"] > totals(*layer)["time_s"]


def test_a_name_is_not_a_formula_in_a_csv_nor_a_command_in_a_terminal(run, g, tmp_path):
    g.op("Relu", g.op("Relu", g.input(4), name="=cmd()"), name="\x1b[2J")
    (tmp_path / "g.pb").write_bytes(g.binary())
    rows = list(csv.DictReader(run("estimate", tmp_path / "g.pb", "--format", "csv").splitlines()))
    assert rows[1]["id"] == "'=cmd()"
    assert "\x1b" not in run("estimate", tmp_path / "g.pb")


@pytest.mark.parametrize("name", ["out.pb", "out.pbtxt"])
def test_layout_writes_the_graph_that_it_reports(run, tmp_path, name):
    device, out = ("--device", "V100-SXM2", "--format", "json"), tmp_path / name
    report = json.loads(run("layout", "transposes_cancel", *device, "--from", "nhwc", "--output", out))
    assert (report["before"]["transposes"], report["after"]["transposes"], report["pays"]) == (0, 2, True)
    assert json.loads(run("estimate", out, *device))["totals"]["time_s"] == pytest.approx(report["after"]["time_s"])
    assert out.read_bytes().startswith(b"node {") == name.endswith("txt")
    assert list(tmp_path.iterdir()) == [out]


def test_layout_says_what_forces_each_transpose(run):
    assert "Reshape depends on the order of the axes" in run("layout", "reshape_blocks", "--strategy", "grappler")


def test_sweep_covers_sizes_and_devices(run):
    assert "compute-bound from batch" in run("sweep", "dense_layer", "--device", "t4")
    over_devices = run("sweep", "dense_layer", "--batch", 8, "--over", "devices")
    assert "NVIDIA T4" in over_devices
    assert "Steps a second" in over_devices  # not samples, of which a step has 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["estimate", "missing.pb"], "missing.pb: no such file"),
        (["estimate", "resnet5"], "did you mean 'resnet50'"),
        (["estimate", "resnet50", "--device", "h100"], "did you mean 'h100-sxm'"),
        (["estimate", "resnet50", "--dim", "batch"], "expected NAME=VALUE"),
        (["estimate", "resnet50", "--batch", "many"], "--batch"),
        (["layout", "optimal_wins", "--output", "no/such/folder/out.pb"], "No such file or directory"),
        ([], "COMMAND"),
    ],
)
def test_bad_usage_exits_2_with_one_line(run, arguments, message):
    error = run(*arguments, status=2)
    assert error.startswith("error: ")
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.slow
def test_an_estimate_imports_only_what_it_needs():
    script = "import sys; from costmodel.cli import main; main(['estimate', 'resnet50']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"streamlit", "plotly", "pandas", "onnx", "networkx", "numpy"} & set(modules)
    assert "costmodel.pricing.run" in modules
    assert not {"costmodel.transforms.backward", "costmodel.transforms.fusion", "costmodel.models.decoder"} & set(
        modules
    )
