"""Everything that the user has set in one browser tab, and the actions that change it.

An action builds a new `Setup`, and that replaces the old one only once it has been read and priced. An action that
fails leaves a message, and the figures as they were. The actions that start and end a plan are in switching.py,
and those that choose what to compare with are in baselines.py.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from costmodel.analysis.finding import Finding
from costmodel.analysis.trials import BATCH_FACTOR, AtBatch
from costmodel.errors import CostModelError
from costmodel.formats.profiles import Profile, read_profile
from costmodel.graph.graph import Graph, Slot
from costmodel.hardware import catalog
from costmodel.hardware.device import Device
from costmodel.hardware.naming import device_named
from costmodel.lessons import LESSONS
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.inherit import inherit_saved, stays_on_own_device
from costmodel.pricing.saved import AnyEstimate, SavedEstimate
from costmodel.pricing.scenario import OPTIONS, Scenario, names_at, phrases, usual_fusion
from costmodel.pricing.traces import own_device
from costmodel.samples import samples
from costmodel.ui import planning
from costmodel.ui.cache import Cache
from costmodel.ui.comparing import BEFORE_ALL, BEFORE_LAST, PROPOSED, UNCHANGED, Comparing, Sides
from costmodel.ui.editor_text import EditorText
from costmodel.ui.exploring import Exploring
from costmodel.ui.jobs import Jobs
from costmodel.ui.loading import (
    QUICK_NODES,
    Loader,
    Setup,
    Source,
    sample_source,
    with_sizes,
)
from costmodel.ui.messages import Kind, Message, Place, in_page_words, sentence

EDITOR_GRAPH = "The editor's graph"
FIRST_DEVICE = "v100-sxm2"
"""A first visit shows the first sample on this device, where every page has something to say: a layout rewrite pays."""
_OUTLAST_A_GRAPH = (*Loader.KINDS, "curve", "curves' plans", "search")
"""The kinds of result that stay in the cache when the priced graph changes, as a plan's does with every slider."""
PLAN_STAYS = "The figures are still those of the last plan that worked."
_SIZES_STAY = "The figures are still those of the last sizes that worked."


@dataclass
class OfGraph:
    """What belongs to one graph, and ends when another is opened."""

    selected: str | None = None
    """The id of the op that was picked last, on any page."""
    kept_nodes: tuple[str, ...] = ()
    """The nodes that a layout rewrite must leave as they are."""
    has_free_io: bool = False
    """Whether it may change the layout of the inputs and outputs."""
    plan: str = ""
    stage: str = ""
    """The plan and the stage that were picked on the Layout page. Empty for the best plan, and for its last stage."""
    exploring: Exploring = field(default_factory=Exploring)
    rewrite_toggled: dict[str, bool] = field(default_factory=dict)
    """Whether each box that was clicked on the Layout page is open."""
    profile: Profile | None = None
    profile_name: str = ""
    refused_sizes: Scenario | None = None
    """Sizes that didn't load. Their fields keep them, because a second change may make them load."""
    one_pass_sizes: dict[Slot, Any] = field(default_factory=dict)
    """The sequence and the past, while a plan that has no use for them has put them aside."""
    last_served: Scenario | None = None
    last_trained: Scenario | None = None
    """The last scenario of each kind of plan, for going between their pages."""


@dataclass
class View:
    """What the pages show of the estimate. A link holds these too."""

    peak: float = 1
    bandwidth: float = 1
    """The factors of the Roofline page's sliders."""
    lesson: str = next(iter(LESSONS))
    tab: str = "compare"
    """The open tab of the Devices page."""
    price: float | None = None
    """The user's price of one device for an hour."""
    devices: int = 8
    ttft: float | None = None
    tpot: float | None = None
    """The limits of a search among plans: the most devices, and the two latencies in seconds."""
    tokens: float = 1e12
    samples: float = 1e8
    """The length of a whole training run: of a language model's configuration, and of any other graph."""


@dataclass
class State:
    device: Device = field(default_factory=lambda: catalog.bundled(catalog.DEFAULT_DEVICE))
    scenario: Scenario = field(default_factory=Scenario)
    source: Source | None = None
    estimate: AnyEstimate | None = None
    """Made from the three above. It and the source are None while a link waits for its upload."""
    given: set[str] = field(default_factory=set)
    """The fields of the scenario that the user set, and "device". A sample or a saved estimate doesn't replace them."""
    last_upload: Setup | None = None
    last_request: Scenario = field(default_factory=Scenario)
    """The plan that was served last, for the next visit to the Serving page. Its split ends with its model."""
    own_devices: dict[str, Device] = field(default_factory=dict)
    applied: list[Finding] = field(default_factory=list)
    """The findings that led to the estimate, if nothing else has changed since the first of them."""
    of_graph: OfGraph = field(default_factory=OfGraph)
    view: View = field(default_factory=View)
    comparing: Comparing = field(default_factory=Comparing)
    editor: EditorText = field(default_factory=EditorText)
    messages: list[Message] = field(default_factory=list)
    cache: Cache = field(default_factory=Cache)
    jobs: Jobs = field(default_factory=Jobs)
    _checksums: dict[str, list[int]] = field(default_factory=dict)
    """By a file's name, the checksums of the different files that were opened under it."""

    @property
    def loader(self) -> Loader:
        return Loader(self.cache)

    @property
    def setup(self) -> Setup | None:
        return Setup(self.source, self.scenario, self.device) if self.source else None

    @property
    def graph(self) -> Graph | None:
        """As it was read. None for a saved estimate."""
        return self.estimate.source if isinstance(self.estimate, Estimate) else None

    @property
    def devices(self) -> dict[str, Device]:
        nvidia_first = sorted(catalog.devices(), key=lambda one: (not one.name.startswith("NVIDIA"), one.name.lower()))
        return {device.id: device for device in nvidia_first} | self.own_devices

    @property
    def sides(self) -> Sides:
        assert self.setup
        assert self.estimate
        return Sides(self.comparing, self.setup, self.estimate, self.loader, self.devices)

    @property
    def typed_sizes(self) -> Scenario:
        """What the fields for sizes show."""
        return self.of_graph.refused_sizes or self.scenario.only("load")

    # The graph

    def open_sample(self, name: str) -> None:
        with self.action("sample"):
            source, device = sample_source(name), self._device_for_next_graph()
            if samples()[name].device and "device" not in self.given:
                device = self.devices[samples()[name].device]
            if (graph := self.loader.graph(source, source.default_sizes)).recording:
                device = self._device_of_trace(graph)
            is_moved = device is not self.device
            self.show(Setup(source, with_sizes(self.scenario, source.default_sizes), device))
            if is_moved:
                self.say("device", "neutral", f"This sample starts on {device.name}.")

    def open_file(self, name: str, content: bytes, place: Place = "file") -> None:
        with self.action(place, f"Still showing {self.source.label}." if self.source else ""):
            source = self.source_of(name, content)
            if self.loader.saved(source):
                self.show(Setup(source, with_sizes(self.scenario, Scenario()), self.device))
                return
            sizes, note = self._sizes_for(source)
            shown_on = self.device
            device = self._device_for_next_graph()
            if (graph := self.loader.graph(source, sizes)).recording:
                device = self._device_of_trace(graph)
            self.show(Setup(source, with_sizes(self.scenario, sizes), device))
            self.given |= sizes.settings.keys()
            if self.device is not shown_on:
                self.given.discard("device")
                what = "trace" if graph.recording else "graph"
                self.say("device", "neutral", f"Your {what} starts on {self.device.name}.")
            if note:
                self.say("file", "neutral", note)
            self.follow_saved_baseline("file")

    def use_editor_text(self) -> bool:
        """Whether it could be read."""
        before = self.source
        self.open_file(EDITOR_GRAPH, self.editor.text.encode(), "editor")
        return self.source is not before

    def reopen_upload(self) -> None:
        """Go back from a sample to the last upload, at the sizes that it had."""
        with self.action("file"):
            if upload := self.last_upload:
                self.show(Setup(upload.source, with_sizes(self.scenario, upload.scenario), self.device))
                self.given |= upload.scenario.only("load").settings.keys()

    def _device_for_next_graph(self) -> Device:
        """The first visit's device was chosen for the first sample, and ends with that. So does a trace's CPU."""
        is_first_sample = self.source is sample_source(next(iter(samples())))
        is_for_this_graph = is_first_sample and self.device.id == FIRST_DEVICE
        if self.estimate and self.estimate.trace:
            is_for_this_graph = self.device.kind == "cpu"
        if is_for_this_graph and "device" not in self.given:
            return self.devices[catalog.DEFAULT_DEVICE]
        return self.device

    def _device_of_trace(self, graph: Graph) -> Device:
        """The one that it names. If that isn't listed, a device of the right kind that the user chose stands in.

        A link that waits for its upload keeps its device.
        """
        assert graph.recording
        is_chosen = "device" in self.given and self.device.kind == graph.recording.kind
        if is_chosen and not (self.source and device_named(graph.recording.device)):
            return self.device
        return own_device(graph)

    def source_of(self, name: str, content: bytes) -> Source:
        known, checksum = self._checksums.get(name, []), zlib.crc32(content)
        return Source(name, content, [*known, checksum].index(checksum) + 1)

    def _sizes_for(self, source: Source) -> tuple[Scenario, str]:
        """The sizes that a new upload starts with, and what to tell the user about them."""
        if self.source is None and (waiting := self.scenario.only("load")).settings:
            sizes = self.loader.sizes_that_fit(source, waiting)
            return sizes, f"From the link: {_listed(sizes)}." if sizes.settings else "The link's sizes don't fit it."
        earlier = self.last_upload
        if earlier is None or not earlier.scenario.only("load").settings:
            return Scenario(), ""
        if (carried := self.loader.sizes_for_same_inputs(source, earlier)) and carried.settings:
            return carried, f"It has the same inputs as {earlier.source.label}, so it keeps {_listed(carried)}."
        return Scenario(), ""

    # Sizes, what-ifs, plans and the device

    def set_option(self, name: str, value: Any) -> None:
        """Set a field of the scenario that doesn't hold sizes by name."""
        if OPTIONS[name].stage != "load":
            with self.action("what-ifs"):
                self.change(self.scenario.changed(**{name: value}), self.device)
                self.given.add(name)
        elif name == "signature":  # another signature has other nodes, inputs and loops
            batch = {slot: size for slot, size in self.scenario.sizes.items() if "batch" in slot}
            with self.action("sizes"):
                try:
                    self._read_again(Scenario(signature=value).resized(batch))
                except CostModelError:
                    self._read_again(Scenario(signature=value))
        else:
            with self.action("sizes", _SIZES_STAY):
                self._read_again(self.typed_sizes.changed(**{name: value}))

    def set_sizes(self, sizes: Mapping[Slot, int | str | None], place: Place = "sizes") -> None:
        """A shape is given as it was typed. None takes a size away."""
        with self.action(place, _SIZES_STAY if place == "sizes" else ""):
            self._read_again(self.typed_sizes.resized(sizes))

    def _read_again(self, sizes: Scenario) -> None:
        self.of_graph.refused_sizes = sizes  # until they have loaded
        self.change(with_sizes(self.scenario, sizes), self.device)
        self.of_graph.refused_sizes = None
        self.given |= sizes.settings.keys()

    def drop_refused_sizes(self) -> None:
        with self.action("sizes"):
            self.of_graph.refused_sizes = None

    def choose_device(self, device_id: str) -> None:
        with self.action("device"):
            self.change(self.scenario, self.devices[device_id])
            self.given.add("device")

    def add_device(self, make: Callable[[str], Device], stem: str, place: Place) -> None:
        """Make a device under an id that starts with `stem` and isn't taken, and use it."""
        with self.action(place):
            device = make(_unused(set(self.devices), stem, "{}-{}"))
            names = {other.name for other in self.devices.values()}
            device = catalog.renamed(device, _unused(names, device.name, "{} ({})"))
            self.change(self.scenario, device)
            self.own_devices[device.id] = device
            self.given.add("device")
            self.say(place, "good", f"Every page now uses {device.name}.")

    def open_profile(self, name: str, content: bytes) -> None:
        kept = f"Still showing {self.of_graph.profile_name}." if self.of_graph.profile else ""
        with self.action("profile", kept):
            self.of_graph.profile, self.of_graph.profile_name = read_profile(content, name), name

    def remove_profile(self) -> None:
        with self.action("profile"):
            self.of_graph.profile, self.of_graph.profile_name = None, ""

    def set_plan(self, batch: int | None = None, **options: Any) -> None:
        """Set options of the scenario, and perhaps its batch, from a plan's page."""
        with self.action("plan", PLAN_STAYS):
            scenario = self.scenario.changed(**options)
            if batch and self.graph and self.graph.batch:
                scenario = scenario.resized({self.graph.batch.slot: batch})
            self.change(scenario, self.device)
            self.given |= options.keys() | ({"dims"} if batch else set())
            self.of_graph.refused_sizes = None

    # For the findings, and for comparing

    def at_batch(self) -> AtBatch | None:
        """Reads the graph at another batch size, for the findings."""
        setup, batch = self.setup, self.graph and self.graph.batch
        if not (setup and batch):
            return None
        return lambda size: self.loader.graph(setup.source, setup.scenario.resized({batch.slot: size}))

    def follow_saved_baseline(self, place: Place) -> None:
        """As on the command line, a saved baseline's device and settings stand in for those that weren't given."""
        kept, before = self.comparing.kept.get(self.comparing.baseline or ""), self.setup
        if not (kept and isinstance(saved := kept.estimate, SavedEstimate) and before and self.graph):
            return
        given = {name: getattr(self.scenario, name) for name in self.given & OPTIONS.keys()}
        keeps_device = "device" in self.given or stays_on_own_device(self.graph, saved)
        device = self.device if keeps_device else self.sides.device_of(saved)
        try:
            graph, scenario = inherit_saved(saved, given, partial(self.loader.graph, before.source))
            sizes = before.source.default_sizes.changed(signature=scenario.signature, fetch=scenario.fetch)
            sizes = sizes.resized(Scenario.of(graph).sizes)
            self.show(Setup(before.source, with_sizes(scenario, sizes), device or self.device))
        except CostModelError as error:
            self.say(place, "warning", f"The saved estimate's settings don't suit this graph. {sentence(error)}")
            return
        self.of_graph.refused_sizes = None
        taken = [self.device.name] if self.device is not before.device else []
        had = phrases(before.scenario.settings)
        taken += [phrase for phrase in phrases(self.scenario.settings) if phrase not in had]
        if taken:
            self.say(place, "neutral", f"The sidebar took these from the saved estimate: {', '.join(taken)}.")
        if device is None:
            missing = f"It was saved for {saved.hardware.name}, which isn't listed here."
            self.say(place, "warning", f"{missing} Upload that device's file on the Devices page.")

    # The one way in which the estimate changes

    def show(self, setup: Setup) -> None:
        """Raises `CostModelError`, with nothing changed, if the setup can't be read or priced."""
        is_new_graph = setup.source is not self.source
        if is_new_graph:
            setup = replace(setup, scenario=self._carried_over(setup))
        setup, dropped = self.loader.applicable(setup)
        put_aside = {}
        if setup.scenario.is_serving:
            put_aside = {slot: size for slot, size in setup.scenario.sizes.items() if slot in planning.ONE_PASS_SIZES}
            setup = replace(setup, scenario=setup.scenario.resized(dict.fromkeys(put_aside)))
        if self.source and is_new_graph:
            setup = self._trained_as_far_as_it_can_be(setup)
        estimate, old = self.loader.estimate(setup), self.estimate
        if dropped:
            self.say("what-ifs", "neutral", f"A trace has no edges between its ops, so this is left out: {dropped}.")
        if is_new_graph:
            self.of_graph = OfGraph()
            self.last_request = planning.unsplit(self.last_request)
            self.given -= set(names_at("load"))
            self.comparing.forget(BEFORE_LAST, BEFORE_ALL)
            self.remember_name(setup.source)
        self.of_graph.one_pass_sizes |= put_aside
        if setup.scenario.is_serving:
            self.last_request, self.of_graph.last_served = planning.plan_of(setup.scenario), setup.scenario
        elif setup.scenario.is_training_plan:
            self.of_graph.last_trained = setup.scenario
        if setup != self.setup:
            self.applied = []
            self.comparing.forget(UNCHANGED, PROPOSED)
        if estimate is not old:
            self.jobs.cancel_all()
        if getattr(old, "graph", old) is not getattr(estimate, "graph", estimate):
            self.cache.keep_only(_OUTLAST_A_GRAPH)  # what the pages drew from the old graph would keep it in memory
        self.source, self.scenario, self.device, self.estimate = setup.source, setup.scenario, setup.device, estimate
        if not setup.source.sample and self.graph:
            self.last_upload = setup
        self._read_ahead()

    def _carried_over(self, setup: Setup) -> Scenario:
        """The scenario for a graph that is being opened: with the fusion that is usual for it, and without a plan.

        A plan is for one model. But one that came in a link is for the graph that is opened first.
        """
        scenario = setup.scenario
        if "fusion" not in self.given and not self.loader.saved(setup.source):
            scenario = scenario.changed(fusion=usual_fusion(self.loader.graph(setup.source, scenario)))
        if self.source is None and self._can_take_plan(setup):
            return scenario
        trains = scenario.train and ("train" in self.given or not scenario.is_training_plan)
        return scenario.without_plan().changed(train=trains)

    def _can_take_plan(self, setup: Setup) -> bool:
        """Serving, and tensor and expert parallelism, need a configuration."""
        scenario = setup.scenario
        if self.loader.is_configuration(setup):
            return True
        if self.loader.saved(setup.source) or not scenario.is_training_plan or scenario.tp or scenario.ep:
            return False
        return planning.can_be_planned(self.loader.graph(setup.source, scenario))

    def _trained_as_far_as_it_can_be(self, setup: Setup) -> Setup:
        """Another graph opens even if it lacks the modules that were frozen in the last one, or can't be trained."""
        whole = setup.scenario.changed(freeze=(), lora_rank=None)
        if not setup.scenario.train:
            return replace(setup, scenario=whole)
        refusal = None
        for scenario in (setup.scenario, whole, whole.changed(train=False)):
            try:
                self.loader.estimate(replace(setup, scenario=scenario))
            except CostModelError as error:
                refusal = error
                continue
            if refusal:
                outcome = "All of its weights are trained." if scenario.train else "Training is turned off."
                self.say("what-ifs", "warning", f"{sentence(refusal)} {outcome}")
            return replace(setup, scenario=scenario)
        return setup

    def change(self, scenario: Scenario, device: Device) -> None:
        """Show the same graph under other settings. While a link waits for its upload, they are only noted."""
        if self.source:
            self.show(Setup(self.source, scenario, device))
        else:
            self.scenario, self.device = scenario, device

    def _read_ahead(self) -> None:
        """The findings try a larger batch. It is read now, so that no change of page or device reads the file."""
        at_batch, estimate = self.at_batch(), self.estimate
        if self.graph and self.graph.architecture:  # a configuration's findings build their own graphs
            return
        if at_batch and estimate and estimate.batch and len(estimate.ops) <= QUICK_NODES:
            with suppress(CostModelError):
                at_batch(estimate.batch * BATCH_FACTOR)

    def remember_name(self, source: Source) -> None:
        known = self._checksums.setdefault(source.name, [])
        if isinstance(source.content, bytes) and source.number > len(known):
            known.append(zlib.crc32(source.content))

    # Messages

    def say(self, place: Place, kind: Kind, text: str) -> None:
        self.messages.append(Message(place, kind, in_page_words(text)))

    def has_error(self, place: Place) -> bool:
        return any((message.place, message.kind) == (place, "error") for message in self.messages)

    @contextmanager
    def action(self, place: Place, on_failure: str = "") -> Iterator[None]:
        """Replaces the messages of earlier actions by its own, and turns an error into a message at `place`."""
        earlier, self.messages = self.messages, []
        try:
            yield
        except CostModelError as error:
            self.say(place, "error", f"{sentence(error)} {on_failure}".strip())
        self.messages += [message for message in earlier if self._outlasts(message, place)]

    def _outlasts(self, message: Message, action_at: Place) -> bool:
        """An error stays for as long as its field holds the file or the sizes that were refused."""
        if message.kind != "error":
            return False
        if message.place == "file":
            return action_at not in ("file", "sample", "editor")
        of_sizes = ("sizes", "shapes")
        return message.place in of_sizes and action_at not in of_sizes and self.of_graph.refused_sizes is not None


def _listed(sizes: Scenario) -> str:
    return ", ".join(phrases(sizes.settings))


def _unused(taken: set[str], wanted: str, numbered: str) -> str:
    candidates = (wanted if number == 1 else numbered.format(wanted, number) for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)
