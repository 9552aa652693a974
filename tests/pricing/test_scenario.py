import json

import numpy as np
import pytest

import costmodel
from costmodel import CostModelError
from costmodel.cli import main
from costmodel.pricing.run import varied
from costmodel.pricing.scenario import OPTIONS, Scenario, phrases

EXAMPLES = {
    "count": 8,
    "name": "serve",
    "names": ["a/b", "c"],
    "counts by name": {"x=y": 3, "z": 0},
    "shapes by name": {"image": [1, 8, 8, 3], "flag": []},
}


def example(option):
    if option.kind == "switch":
        return not option.default
    return option.choices[-1] if option.choices else EXAMPLES[option.kind]


def needed(option):
    return {option.needs: True} if option.needs else {}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_survives_its_text_and_its_json(name):
    option = OPTIONS[name]
    scenario = Scenario(**needed(option)).changed(**{name: example(option)})
    parsed = [option.parse(text) for text in option.spell(getattr(scenario, name))]
    assert Scenario(**needed(option)).changed(**{name: parsed if option.is_repeatable else parsed[0]}) == scenario
    assert json.loads(json.dumps(scenario.settings)) == {name: example(option), **needed(option)}
    assert Scenario.from_settings(scenario.settings) == scenario
    assert phrases(scenario.settings)


@pytest.mark.parametrize(
    "name", [name for name, one in OPTIONS.items() if one.flag and one.stage != "load" and not one.plans]
)
def test_each_what_if_is_a_flag_that_the_estimate_records(name, capsys):
    option = OPTIONS[name]
    value = ["conv1"] if name == "freeze" else example(option)
    words = [f"--{option.flag}", *([] if option.kind == "switch" else option.spell(value))]
    assert (
        main(["estimate", "dense_layer" if name == "lora_rank" else "reshape_blocks", *words, "--format", "json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["settings"] == {name: value, **needed(option)}


def test_a_later_precision_replaces_an_earlier_one():
    graph = costmodel.load("dense_layer", batch=8)
    twice = costmodel.estimate(costmodel.what_if(costmodel.what_if(graph, precision="int8"), precision="fp16"))
    assert twice.settings["precision"] == "fp16"
    assert twice.totals.bytes == costmodel.estimate(graph).totals.bytes // 2


def test_what_ifs_apply_in_one_order_however_they_are_given():
    graph = costmodel.load("transposes_cancel")
    first = costmodel.what_if(costmodel.what_if(graph, fusion="auto"), precision="fp16")
    second = costmodel.what_if(costmodel.what_if(graph, precision="fp16"), fusion="auto")
    assert costmodel.estimate(first).to_json() == costmodel.estimate(second).to_json()


def test_another_device_reuses_the_transformed_graph():
    fused = costmodel.estimate(costmodel.what_if(costmodel.load("transposes_cancel"), fusion="auto"))
    assert varied(fused, device=costmodel.load_device("t4")).graph is fused.graph


def test_a_plan_for_another_device_reuses_the_training_step():
    plan = costmodel.training(costmodel.load("dense_layer"), dp=8)
    moved = varied(plan, device=costmodel.load_device("t4"))
    assert moved.step_graphs[0] is plan.step_graphs[0]
    assert moved.time_s == costmodel.training(costmodel.load("dense_layer"), "t4", dp=8).time_s


def test_an_unknown_choice_is_refused_at_once():
    with pytest.raises(costmodel.CostModelError, match="no precision named 'fp61'"):
        costmodel.what_if(costmodel.load("dense_layer"), precision="fp61")


def test_values_from_python_are_taken_as_they_are_meant():
    scenario = Scenario().changed(train=True, dp=np.int64(8), freeze="mlp")
    assert json.dumps(scenario.settings) == '{"train": true, "freeze": ["mlp"], "dp": 8}'


@pytest.mark.parametrize("name", ["lora_rank", "network_gbit", "tp"])
@pytest.mark.parametrize("value", ["many", 2.5, True, 0, 10**30])
def test_a_count_must_be_a_whole_number(name, value):
    with pytest.raises(CostModelError, match="must be a whole number from 1"):
        Scenario().changed(**{name: value})
