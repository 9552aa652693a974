import gc
import runpy
import sys
import weakref

import pytest

import costmodel
from costmodel.collector import collector_paused, keep_until_exit


def test_no_library_call_touches_the_collector(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "disable", lambda: calls.append("disable"))
    graph = costmodel.what_if(costmodel.load("transposes_cancel"), precision="fp16", fusion="auto")
    result = costmodel.estimate(graph)
    for found in (result, costmodel.findings(result), costmodel.simulate_layout(graph)):
        found.to_json()
    assert calls == []


def test_it_runs_again_after_a_refusal():
    with pytest.raises(costmodel.CostModelError), collector_paused():
        costmodel.load(b"no graph")
    assert gc.isenabled()


def test_an_inner_pause_leaves_it_off():
    with collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()


def test_it_runs_again_after_a_command_inside_another_program(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["costmodel", "samples"])
    frozen = gc.get_freeze_count()
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("costmodel", run_name="__main__")
    assert "resnet50" in capsys.readouterr().out
    assert gc.isenabled()
    assert gc.get_freeze_count() == frozen


def test_only_the_last_commands_result_is_kept():
    results = [costmodel.estimate(costmodel.load("dense_layer")) for _ in range(2)]
    first, last = map(weakref.ref, results)
    while results:
        keep_until_exit(results.pop(0))
    assert first() is None
    assert last() is not None


@pytest.mark.parametrize("sample", ["resnet50", "mobilenet_saved_model", "lstm", "bert_base", "gpt_scan"])
def test_the_parsed_file_is_freed_without_the_collector(sample):
    """It holds the weights. A reader that is left in a cycle of references would keep it."""
    costmodel.load(sample)
    gc.collect()
    with collector_paused():
        costmodel.load(sample)
        left = {type(one).__module__ for one in gc.get_objects(generation=0)}
    assert not [module for module in left if str(module).startswith(("costmodel.formats", "costmodel.interpreter"))]
