"""Finds the loops and branches that TensorFlow 1 builds from Enter, Switch, Merge and Exit nodes.

Also follows a value back through these, and through the other nodes that only hand it on.
"""

from collections.abc import Iterable

from costmodel import limits
from costmodel.formats.tensorflow.program import Branch, FlatNode, Loop, Program
from costmodel.graph.node import Port, Region
from costmodel.graph.record import changed

ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
MERGES = ("Merge", "RefMerge")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
_PASSING = ("Identity", "StopGradient", "Snapshot", "LoopCond", *NEXT_ITERATIONS, *SWITCHES)


def forward_inputs(program: Program, node: FlatNode) -> list[Port]:
    """A node's inputs without those that a loop feeds back."""
    if node.construct == "loop":
        return node.inputs[: len(node.inputs) // 2]
    if node.op in MERGES:
        return [port for port in node.inputs if program.nodes[port.node].op not in NEXT_ITERATIONS]
    return node.inputs


def mark_frames(program: Program, order: Iterable[FlatNode]) -> None:
    """A node lies in the innermost region that any of its inputs comes from. An If lies where its choice is made."""
    chosen_by: dict[str, list[FlatNode]] = {}
    for owner, branch in program.branches.items():
        chosen_by.setdefault(branch.choice.node, []).append(program.nodes[owner])
    for node in order:
        least = 2 if node.op in SWITCHES else 1
        if node.op in (*ENTERS, *EXITS, *MERGES, *SWITCHES, "LoopCond") and len(node.inputs) < least:
            raise node.error("it lacks an input")
        arriving = [region_of(program, port) for port in forward_inputs(program, node)]
        if node.op in MERGES and arriving:
            node.region = _common(program, arriving)
        elif node.construct != "branch":
            waited = [program.nodes[name] for name in node.after]
            arriving += [other.output_regions[0] if other.op in ENTERS else other.region for other in waited]
            _move_inwards(program, node, arriving)
        if len(program.enclosing(node.region)) > limits.NESTING:
            raise node.error(f"loops and branches are nested past the limit of {limits.NESTING}")
        _mark(program, node)
        for choosing in chosen_by.get(node.id, ()):
            _move_inwards(program, choosing, [region_of(program, choosing.inputs[0])])


def _move_inwards(program: Program, node: FlatNode, regions: list[str]) -> None:
    """A While or an If takes its own regions along, before the nodes in those are placed."""
    before, node.region = node.region, max([node.region, *regions], key=lambda region: _depth(program, region))
    if node.construct in ("loop", "branch"):
        node.input_regions = tuple(node.region if region == before else region for region in node.input_regions)
        loop = program.loops.get(node.id)
        for own in (loop.test, loop.body) if loop else program.branches[node.id].arms:
            program.regions[own] = changed(program.regions[own], parent=node.region)


def _mark(program: Program, node: FlatNode) -> None:
    if node.op in ENTERS:
        node.output_regions = (_frame(program, node).test,)
    elif node.op in EXITS:
        _exited(program, node).exits.append(node.id)
    elif node.op == "LoopCond":
        _innermost_loop(program, node, node.region).condition = node.inputs[0]
    elif node.op in MERGES and (first := forward_inputs(program, node)) != node.inputs:
        if len(node.inputs) != 2 or len(first) != 1:
            raise node.error("a loop's Merge needs one first value and one next value")
        following = next(port for port in node.inputs if port not in first)
        _innermost_loop(program, node, node.region).carried[Port(node.id)] = first[0], following
    elif node.op in SWITCHES and program.nodes[node.inputs[1].node].op == "LoopCond":
        loop = _innermost_loop(program, node, node.region)
        node.output_regions = (program.regions[loop.test].parent, loop.body)
    elif node.op in SWITCHES:
        node.output_regions = tuple(_branch(program, node).arms)


def _frame(program: Program, enter: FlatNode) -> Loop:
    """A frame is named like `rnn/while/while_context`; its loop is called `rnn/while`."""
    path = enter.id.removesuffix(enter.proto.name)
    name = path + (str(enter.attr("frame_name")).removesuffix("while_context").rstrip("/") or "while")
    if name not in program.loops:
        loop = program.loops[name] = Loop(name, f"{name} (test)", f"{name} (body)")
        program.regions[loop.test] = Region(loop.test, enter.region, "test", name, None)
        program.regions[loop.body] = Region(loop.body, enter.region, "body", name, None)
    return program.loops[name]


def _exited(program: Program, node: FlatNode) -> Loop:
    loop = _innermost_loop(program, node, program.nodes[node.inputs[0].node].region)
    node.region = program.regions[loop.test].parent
    return loop


def _innermost_loop(program: Program, node: FlatNode, region: str) -> Loop:
    for inner in program.enclosing(region)[:-1]:
        if program.regions[inner].kind != "arm":
            return program.loops[program.regions[inner].owner]
    raise node.error("it belongs in a loop, but no Enter node leads to it")


def _branch(program: Program, switch: FlatNode) -> Branch:
    """All Switch nodes of a region that test one predicate make one branch."""
    choice = switch.inputs[1]
    while (source := program.nodes[choice.node]).op == "Identity" and source.inputs:
        choice = source.inputs[0]
    owner = f"on {choice} in {switch.region}" if switch.region else f"on {choice}"
    if owner not in program.branches:
        if not isinstance(count := switch.attr("num_outs", 2), int) or not 0 < count <= limits.FOLDED_ELEMENTS:
            raise switch.error(f"its num_outs must be from 1 to {limits.FOLDED_ELEMENTS:,}")
        arms = [f"{owner} (arm {index})" for index in range(count)]
        program.regions |= {arm: Region(arm, switch.region, "arm", owner, None) for arm in arms}
        program.branches[owner] = Branch(choice, arms)
    return program.branches[owner]


def region_of(program: Program, port: Port) -> str:
    source = program.nodes[port.node]
    return source.output_regions[port.output] if port.output < len(source.output_regions) else source.region


def _depth(program: Program, region: str) -> tuple[int, bool]:
    """What depends on a loop's body lies in the body, though it may also read what enters the loop."""
    return len(program.enclosing(region)), bool(region) and program.regions[region].kind != "test"


def _common(program: Program, regions: list[str]) -> str:
    chains = [program.enclosing(region) for region in regions]
    return next(region for region in chains[0] if all(region in chain for chain in chains))


def origin(program: Program, port: Port) -> Port:
    """Where a value comes from, looking through the nodes that only hand it on."""
    for _ in program.nodes:
        node = program.nodes[port.node]
        if node.construct == "call" or node.op == "IdentityN":
            index = port.output
        elif node.op in _PASSING:
            index = 0
        else:
            break
        if index >= len(node.inputs):
            break
        port = node.inputs[index]
    return port


def is_invariant(program: Program, loop: Loop, head: Port) -> bool:
    """Whether a loop hands one of its values on unchanged from trip to trip."""
    return origin(program, loop.carried[head][1]) == head
