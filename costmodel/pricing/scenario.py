"""Everything that a user can set for an estimate, besides the file and the device.

Each field of `Scenario` declares its `Option` once. The command line, the sidebar, links, saved estimates and findings
are all derived from those, and `pricing.run` applies them.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from costmodel import formats, units
from costmodel.graph.graph import Graph, Slot
from costmodel.graph.tensor import Shape
from costmodel.hardware.device import RUNTIMES, Device
from costmodel.hardware.engines import DEFAULT_ENGINE, ENGINE_IDS
from costmodel.pricing.option import Kind, Option, Stage
from costmodel.transforms.operand_types import OPERAND_TYPES
from costmodel.transforms.precision import PRECISIONS
from costmodel.transforms.recipe import OPTIMISERS, RECOMPUTATIONS

__all__ = ["OPTIONS", "Option", "Scenario", "names_at", "phrases", "usual_fusion", "what_if"]


def _option(stage: Stage, kind: Kind, flag: str, *, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(stage, kind, flag, default=default, **more)})


@dataclass(frozen=True)
class Scenario:
    """The sizes, the what-ifs and the runtime. Its fields have the names that an estimate's JSON has for them."""

    batch: int | None = _option(
        "load",
        "count",
        "batch",
        label="Batch size",
        help="The size of the inputs' leading dimension.",
        phrase="batch {}",
        metavar="N",
    )
    dims: tuple[tuple[str, int], ...] = _option(
        "load",
        "counts by name",
        "dim",
        default=(),
        label="Size of",
        help="The size of a dimension that the file leaves open, such as the sequence's length.",
        phrase="{name} {}",
        metavar="NAME=N",
    )
    inputs: tuple[tuple[str, Shape], ...] = _option(
        "load",
        "shapes by name",
        "input",
        default=(),
        label="Shape of",
        help="An input's whole shape, or [] for a scalar. In ONNX, also that of a result whose shape depends on data.",
        phrase="{name} {}",
        metavar="NAME=1x224x224x3",
    )
    trips: tuple[tuple[str, int], ...] = _option(
        "load",
        "counts by name",
        "trips",
        default=(),
        label="Trips of",
        help="How many times a loop runs.",
        phrase="{name} {} trips",
        metavar="NAME=N",
    )
    signature: str | None = _option(
        "load",
        "name",
        "signature",
        label="Signature",
        help="A SavedModel's entry point (default: serving_default), or an MLIR module's function.",
        phrase="signature {}",
        metavar="NAME",
    )
    fetch: tuple[str, ...] = _option(
        "load",
        "names",
        "fetch",
        default=(),
        label="Stop at these nodes",
        help="Count only the ops that lead to this node. Give the logits, say, to leave out loss and gradients.",
        phrase="only {}",
        is_rare=True,
        metavar="NODE",
    )
    train: bool = _option(
        "graph",
        "switch",
        "train",
        default=False,
        label="Train",
        help="Price a training step: this forward pass, its backward pass and the optimiser.",
        phrase="training",
    )
    optimizer: str = _option(
        "graph",
        "choice",
        "optimizer",
        default="adam",
        choices=tuple(OPTIMISERS),
        label="Optimiser",
        help="The optimiser. For each trained weight, Adam keeps two more values, momentum one, and SGD none.",
        phrase="{}",
        needs="train",
    )
    mixed_precision: str | None = _option(
        "graph",
        "choice",
        "mixed-precision",
        choices=("bf16", "fp16"),
        label="Mixed precision",
        help="Train in this type, with fp32 gradients, master weights and optimiser state.",
        phrase="mixed {}",
        needs="train",
        unset="off",
    )
    recompute: str = _option(
        "graph",
        "choice",
        "recompute",
        default="none",
        choices=RECOMPUTATIONS,
        label="Recompute",
        help="Run attention, or each whole layer, again in the backward pass, instead of saving its activations.",
        phrase="{} recomputation",
        needs="train",
    )
    freeze: tuple[str, ...] = _option(
        "graph",
        "names",
        "freeze",
        default=(),
        label="Frozen modules",
        help="Don't train the weights of a module, such as embeddings or layers.[0-5]. * stands for any text.",
        phrase="{} frozen",
        needs="train",
        metavar="PATTERN",
    )
    lora_rank: int | None = _option(
        "graph",
        "count",
        "lora-rank",
        label="LoRA rank",
        help="Freeze the weights, and train adapters of this rank beside the linear layers.",
        phrase="LoRA of rank {}",
        needs="train",
        metavar="N",
    )
    precision: str | None = _option(
        "graph",
        "choice",
        "precision",
        choices=tuple(PRECISIONS),
        label="Precision",
        help="The type of every floating-point tensor.",
        phrase="{}",
    )
    weights: str | None = _option(
        "graph",
        "choice",
        "weights",
        choices=tuple(OPERAND_TYPES),
        label="Weights' type",
        help="The type in which matmuls and convolutions store their weights. They compute in the wider of this and "
        "the activations' type.",
        phrase="{} weights",
        is_rare=True,
    )
    activations: str | None = _option(
        "graph",
        "choice",
        "activations",
        choices=tuple(OPERAND_TYPES),
        label="Activations' type",
        help="The type of the activations that matmuls and convolutions multiply by their weights.",
        phrase="{} activations",
        is_rare=True,
    )
    kv_cache: str | None = _option(
        "graph",
        "choice",
        "kv-cache",
        choices=tuple(OPERAND_TYPES),
        label="Cache's type",
        help="The type of attention's cache of keys and values.",
        phrase="{} cache",
        is_rare=True,
    )
    fusion: str = _option(
        "graph",
        "choice",
        "fusion",
        default="none",
        choices=("none", "auto"),
        label="Fuse ops",
        help="Price the graph as a compiler would fuse it: biases, activations, elementwise chains, norms and "
        "attention.",
        phrase="fused",
    )
    best_layout: bool = _option(
        "graph",
        "switch",
        "best-layout",
        default=False,
        label="Best layout",
        help="Price the graph after the optimal NHWC/NCHW rewrite for the device.",
        phrase="best layout",
    )
    runtime: str = _option(
        "device",
        "choice",
        "runtime",
        default="compiled",
        choices=tuple(RUNTIMES),
        label="Runtime",
        help="What launches the kernels: a compiled graph, a Python framework (eager), or a CUDA graph.",
        phrase="{}",
    )
    tf32: bool = _option(
        "device",
        "switch",
        "no-tf32",
        default=True,
        label="Full fp32, without TF32",
        help="Keep fp32 matmuls and convolutions off the tensor cores.",
        phrase="no TF32",
        is_rare=True,
    )
    network_gbit: int | None = _option(
        "device",
        "count",
        "network-gbit",
        label="Network (Gbit/s a node)",
        help="The network bandwidth of each server, in Gbit/s one way (default: what is usual for the device).",
        phrase="{} Gbit/s network",
        is_rare=True,
        metavar="N",
    )
    prompt: int | None = _option(
        "graph",
        "count",
        "prompt",
        label="Prompt (tokens)",
        help="How many tokens each request's prompt has.",
        phrase="prompt {}",
        metavar="P",
        plans=("serving",),
    )
    generate: int | None = _option(
        "graph",
        "count",
        "generate",
        label="Answer (tokens)",
        help="How many tokens each request's answer has.",
        phrase="answer {}",
        metavar="G",
        plans=("serving",),
    )
    arrival: str = _option(
        "graph",
        "choice",
        "arrival",
        default="together",
        choices=("together", "steady"),
        label="Requests arrive",
        help="Whether all the requests start together, or a new one arrives whenever one ends (steady), as on a "
        "server.",
        phrase="{} arrivals",
        plans=("serving",),
    )
    engine: str | None = _option(
        "graph",
        "choice",
        "engine",
        unset=DEFAULT_ENGINE,
        choices=ENGINE_IDS,
        label="Engine",
        help="The software that serves the model.",
        phrase="{}",
        plans=("serving",),
    )
    dp: int | None = _option(
        "graph",
        "count",
        "dp",
        label="Data parallel",
        help="Data parallelism: train this many replicas of the model, each on its own samples.",
        phrase="dp {}",
        metavar="N",
        needs="train",
        plans=("training",),
    )
    zero: str = _option(
        "graph",
        "choice",
        "zero",
        default="0",
        choices=("0", "1", "2", "3"),
        label="ZeRO stage",
        help="What is sharded among the replicas: nothing (0), the optimiser's state (1), also the gradients (2), or "
        "also the weights (3, as in FSDP).",
        phrase="ZeRO {}",
        needs="train",
        plans=("training",),
    )
    accumulate: int | None = _option(
        "graph",
        "count",
        "accumulate",
        label="Micro-batches",
        help="How many micro-batches each replica runs in a step.",
        phrase="{} micro-batches",
        metavar="N",
        needs="train",
        plans=("training",),
    )
    interleave: int | None = _option(
        "graph",
        "count",
        "interleave",
        label="Virtual stages",
        help="How many chunks of the model each device of a pipeline has. With more, the devices idle less.",
        phrase="interleave {}",
        metavar="N",
        needs="train",
        plans=("training",),
    )
    sequence_parallel: bool = _option(
        "graph",
        "switch",
        "no-sequence-parallel",
        default=True,
        label="Without sequence parallelism",
        help="Under tensor parallelism, keep the whole sequence on each device between the blocks.",
        phrase="no sequence parallelism",
        needs="train",
        plans=("training",),
    )
    tp: int | None = _option(
        "graph",
        "count",
        "tp",
        label="Tensor parallel",
        help="Tensor parallelism: slice each layer of a language model among this many devices.",
        phrase="tp {}",
        metavar="N",
        plans=("serving", "training"),
    )
    pp: int | None = _option(
        "graph",
        "count",
        "pp",
        label="Pipeline stages",
        help="Pipeline parallelism: divide the layers among this many stages.",
        phrase="pp {}",
        metavar="N",
        plans=("serving", "training"),
    )
    ep: int | None = _option(
        "graph",
        "count",
        "ep",
        label="Expert parallel",
        help="Expert parallelism: divide the experts among this many of the tensor-parallel devices (in serving) or "
        "of the replicas (in training).",
        phrase="ep {}",
        metavar="N",
        plans=("serving", "training"),
    )
    unit_weights: bool = _option(
        "graph",
        "switch",
        "unit-weights",
        default=False,
        label="Simple FLOP counts",
        help="Count 1 FLOP for each element of an elementwise op, as most tools do. Otherwise Exp counts 34.",
        phrase="simple FLOP counts",
        is_rare=True,
    )
    padded: bool = _option(
        "graph",
        "switch",
        "",
        default=False,
        label="Padded matmuls",
        help="Give matmuls the sizes that fill the tensor cores' fragments.",
        phrase="padded",
    )
    padding_copies: bool = _option(
        "graph",
        "switch",
        "",
        default=False,
        label="Padding by copies",
        help="The same, by copying their tensors in every step, as a compiler does.",
        phrase="with copies to pad",
    )
    cancelled: bool = _option(
        "graph",
        "switch",
        "drop-what-cancels",
        default=False,
        label="Drop what cancels",
        help="Push transposes together until they merge or cancel, and leave out casts that undo each other.",
        phrase="needless ops dropped",
        is_rare=True,
    )
    fused_attention: bool = _option(
        "graph",
        "switch",
        "",
        default=False,
        label="Fuse attention",
        help="Run attention that is spelled out as one kernel, and fuse nothing else.",
        phrase="attention fused",
    )

    @classmethod
    def of(cls, graph: Graph, device: Device | None = None) -> "Scenario":
        """The sizes that a graph was read with, the what-ifs that it carries, and how the device is driven."""
        given = {setting.slot: setting.value for setting in graph.settings if setting.origin == "given"}
        signature = graph.signatures[0] if len(graph.signatures) > 1 else None
        conditions = {name: getattr(device, name) for name in names_at("device")} if device else {}
        return cls(signature=signature).changed(**graph.choices, **conditions).resized(given)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Scenario":
        """From an estimate's JSON. Keys that a later release added are ignored."""
        return cls().changed(**{name: value for name, value in settings.items() if name in OPTIONS})

    @property
    def settings(self) -> dict[str, Any]:
        """What differs from the defaults, as an estimate's JSON has it."""
        return {
            name: option.to_json(value)
            for name, option in OPTIONS.items()
            if (value := getattr(self, name)) != option.default and self.applies(name)
        }

    def applies(self, name: str) -> bool:
        """Whether the switch that an option needs is on, if it needs one."""
        return not OPTIONS[name].needs or bool(getattr(self, OPTIONS[name].needs))

    def changed(self, **values: Any) -> "Scenario":
        """With these fields set. A value may be a list or a mapping, and a choice may have any letter case."""
        return replace(self, **{name: OPTIONS[name].checked(value) for name, value in values.items()})

    def only(self, *stages: Stage) -> "Scenario":
        """With the options of all other stages at their defaults."""
        return Scenario(**{name: getattr(self, name) for name in names_at(*stages)})

    @property
    def is_serving(self) -> bool:
        """Whether it prices a served request, and not one pass of the model."""
        return any(OPTIONS[name].plans == ("serving",) for name in self.settings)

    @property
    def is_training_plan(self) -> bool:
        """Whether it prices a training plan, and not just one micro-batch's step on one device."""
        return self.train and any("training" in OPTIONS[name].plans for name in self.settings)

    @property
    def model_split(self) -> tuple[int, int, int]:
        """The tp, pp and ep that a device's graph is built for. A training step is cut into stages later."""
        return self.tp or 1, 1 if self.train else self.pp or 1, self.ep or 1

    @property
    def splits_model(self) -> bool:
        return max(self.model_split) > 1

    def planned(self) -> "Scenario":
        """The scenario of a training plan, on one device if it names no more."""
        return self.changed(train=True, dp=self.dp or 1)

    def without_plan(self) -> "Scenario":
        """One pass on one device."""
        return replace(self, **{name: option.default for name, option in OPTIONS.items() if option.plans})

    def served(self) -> "Scenario":
        """The scenario of a served request, with the usual engine if it names none."""
        return self.changed(engine=self.engine or DEFAULT_ENGINE)

    @property
    def sizes(self) -> dict[Slot, Any]:
        """The batch size, dimensions, shapes and trip counts that are given, by the slot of a graph's `Setting`."""
        named = {(option, name): size for option in _NAMED_SIZES for name, size in getattr(self, option)}
        return named if self.batch is None else {("batch", ""): self.batch, **named}

    def resized(self, sizes: Mapping[Slot, Any]) -> "Scenario":
        """With these sizes too. None takes one away."""
        merged = {slot: size for slot, size in {**self.sizes, **sizes}.items() if size is not None}
        named = {option: {name: size for (of, name), size in merged.items() if of == option} for option in _NAMED_SIZES}
        return self.changed(batch=merged.get(("batch", "")), **named)

    def load(self, source: str | os.PathLike[str] | bytes, name: str | None = None) -> Graph:
        """Read a graph at these sizes. It carries the what-ifs, so that `estimate` applies them."""
        options = {key: value for key, value in self.settings.items() if OPTIONS[key].stage == "load"}
        return self.on(formats.load(source, name=name, **options))

    def on(self, graph: Graph) -> Graph:
        """The graph, carrying these what-ifs in place of its own. Nothing is computed until it is priced."""
        kept = {name: value for name, value in graph.choices.items() if OPTIONS[name].stage == "load"}
        choices = kept | self.only("graph").settings
        return graph if choices == graph.choices else replace(graph, choices=choices)

    def drive(self, device: Device) -> Device:
        """The device under this runtime."""
        return device.under(**{name: getattr(self, name) for name in names_at("device")})


OPTIONS: dict[str, Option] = {one.name: one.metadata["option"] for one in fields(Scenario)}
"""By the name of the field, in the order in which they are shown."""
_NAMED_SIZES = [name for name, option in OPTIONS.items() if option.kind.endswith("by name")]


def names_at(*stages: Stage) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.stage in stages]


def usual_fusion(graph: Graph) -> str:
    """A program that only ever runs through a fusing compiler is best priced fused, until it is compiled."""
    return "auto" if graph.dialect.is_always_fused and not graph.compiled_for else "none"


def phrases(settings: Mapping[str, Any]) -> list[str]:
    """An estimate's settings in words: `batch 8`, `fp16`, `fused`. Those of a later release come last."""
    found = []
    for name in [*(name for name in OPTIONS if name in settings), *(name for name in settings if name not in OPTIONS)]:
        value, phrase = settings[name], OPTIONS[name].phrase if name in OPTIONS else "{name} {}"
        for key, entry in value.items() if isinstance(value, dict) else [(name, value)]:
            if isinstance(entry, list):
                entry = units.shape(entry) if isinstance(value, dict) else units.some(list(map(str, entry)))
            found.append(phrase.format(entry, name=key))
    return found


def what_if(
    graph: Graph,
    *,
    precision: str | None = None,
    fusion: str = "none",
    unit_weights: bool = False,
    weights: str | None = None,
    activations: str | None = None,
    kv_cache: str | None = None,
) -> Graph:
    """The graph, to be priced in another precision, or fused as a compiler would fuse it.

    `precision` is one of fp32, fp16, bf16, fp8 and int8. `weights`, `activations` and `kv_cache` are the types of those
    alone, and may also be fp4 or int4. `unit_weights` counts elementwise ops at 1 FLOP an element.
    What-ifs add up over several calls, and a later precision replaces an earlier one.
    """
    types = {"precision": precision, "weights": weights, "activations": activations, "kv_cache": kv_cache}
    given = Scenario().changed(fusion=fusion, unit_weights=unit_weights, **types)
    return Scenario.of(graph).changed(**given.settings).on(graph)
