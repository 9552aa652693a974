"""The actions that choose what the estimate is compared with: applying a finding, and keeping or opening a baseline."""

from costmodel.analysis.finding import Finding
from costmodel.errors import CostModelError
from costmodel.pricing.as_measured import as_measured
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.scenario import Scenario
from costmodel.ui.comparing import BEFORE_ALL, BEFORE_LAST, NOW, PROPOSED, UNCHANGED, Kept
from costmodel.ui.loading import Setup, missing_shapes
from costmodel.ui.state import State


def apply_finding(state: State, finding: Finding) -> None:
    """Set a finding's options, and compare with the estimate before. A finding of an older estimate is ignored."""
    if not _is_of_the_estimate(state, finding):
        return
    with state.action("findings"):
        assert state.estimate
        options, scenario, earlier, before = dict(finding.options), state.scenario, state.applied, state.estimate
        if "batch" in options and (batch := finding.before.source.batch):
            scenario = scenario.resized({batch.slot: options.pop("batch")})
            state.given.add(batch.option)
        state.change(scenario.changed(**options), state.device)
        state.given |= options.keys()
        state.of_graph.refused_sizes, state.applied = None, [*earlier, finding]
        state.comparing.forget(BEFORE_ALL)
        if earlier:
            state.comparing.kept[BEFORE_ALL] = Kept(earlier[0].before)
        state.comparing.kept[BEFORE_LAST] = Kept(before)
        state.comparing.pick(BEFORE_LAST, NOW)


def preview_finding(state: State, finding: Finding) -> None:
    """Put a finding on the Compare page without applying it."""
    state.comparing.kept[PROPOSED] = Kept(finding.after)
    if _is_of_the_estimate(state, finding):
        state.comparing.pick(NOW, PROPOSED)
    else:  # its own starting point, such as a graph with copies to pad
        state.comparing.kept[UNCHANGED] = Kept(finding.before)
        state.comparing.pick(UNCHANGED, PROPOSED)


def _is_of_the_estimate(state: State, finding: Finding) -> bool:
    return state.estimate is not None and finding.before is as_measured(state.estimate)


def keep_as_baseline(state: State) -> None:
    with state.action("baseline"):
        if state.estimate:
            state.comparing.keep(Kept(state.estimate, state.setup if state.graph else None))


def open_baseline(state: State, name: str, content: bytes) -> None:
    """Open a saved estimate, or another graph, as A."""
    with state.action("baseline file"):
        source = state.source_of(name, content)
        if saved := state.loader.saved(source):
            state.comparing.keep(Kept(saved))
            state.follow_saved_baseline("baseline")
        else:
            side = state.sides.with_shared_settings(Setup(source, Scenario(), state.device))
            if isinstance(side.estimate, Estimate) and missing_shapes(side.estimate.source):
                remedy = "open it in the sidebar, give the shape there, and keep it as A"
                raise CostModelError(f"{name}: an input has no shape; {remedy}")
            state.comparing.keep(side)
            state.remember_name(source)


def pick_sides(state: State, a: str, b: str) -> None:
    with state.action("baseline"):
        state.comparing.pick(a, b)


def dismiss_baseline(state: State) -> None:
    state.comparing.baseline = None


def link_sides(state: State, is_linked: bool) -> None:
    """When they are unlinked, the kept sides stay as they are shown."""
    with state.action("baseline"):
        if not is_linked and state.estimate:
            sides = state.sides
            state.comparing.kept |= {name: sides.kept(name) for name in sides.pair or () if sides.can_link(name)}
        state.comparing.is_linked = is_linked
