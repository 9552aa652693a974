"""The roles of what the caller passes in: from names, from donation, and from use."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from costmodel import units
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node
from costmodel.graph.roles.names import names_a_parameter_tree, role_named
from costmodel.graph.roles.uses import Uses
from costmodel.graph.work import Role

_PARAMETER, _INPUT = Role.PARAMETER, Role.INPUT  # an enum is slow to give its members
_NEGLIGIBLE = 0.01
"""The parameters are still counted if the arguments of unknown role are at most this share of their size."""


class ArgumentRoles(Struct):
    roles: dict[str, Role] = {}
    """By id. An argument that isn't listed is an input."""
    hides_weights: bool = False
    """Some of the arguments that are left as inputs may well be weights, so the parameters can't be counted."""
    warning: str = ""


def by_name(arguments: Sequence[Node], uses: Uses, labels: Mapping[str, str]) -> ArgumentRoles:
    """For a format that stores its weights: an argument is an input, unless it is a cache or plainly a weight."""
    found = ArgumentRoles()
    named = {node.id: role_named(labels.get(node.id, node.name)) for node in arguments}
    kernels = [uses.origin(node, 1) for node in uses.contractions if node.operation.kind == "convolution"]
    weights = {name for name, role in named.items() if role is Role.PARAMETER and name in uses.as_weight}
    weights |= {source.id for source in kernels if source and source.id in named}
    found.roles = {name: role for name, role in named.items() if role is Role.CACHE}
    found.roles |= {name: Role.CACHE for name, writer in uses.appended_to.items() if writer.id in uses.results}
    if weights:
        found.roles |= {name: role for name, role in named.items() if role in (Role.PARAMETER, Role.BUFFER)}
        found.roles |= dict.fromkeys(weights, Role.PARAMETER)
        found.hides_weights = True
    return found


def by_name_and_use(
    graph: Graph, arguments: Sequence[Node], uses: Uses, labels: Mapping[str, str], donated: Collection[str]
) -> ArgumentRoles:
    """For a format in which weights, optimiser state and caches are all arguments."""
    named = {node.id: role for node in arguments if (role := role_named(labels.get(node.id, node.name)))}
    unnamed = [node for node in arguments if node.id not in named and _could_be_weights(node, uses)]
    if not unnamed:
        return ArgumentRoles(named)
    returned = Counter((out.dtype, out.shape) for node in graph.output_nodes for out in node.outputs)

    def is_handed_back(node: Node) -> bool:
        tensor = node.operation.outputs[0]
        return (tensor.dtype, tensor.shape) in returned or node.id in donated

    appended = [node for node in unnamed if node.id in uses.appended_to]
    caches = [node for node in appended if is_handed_back(node) or uses.appended_to[node.id].id in uses.results]
    inferred = {node.id: Role.CACHE for node in caches}
    if any(names_a_parameter_tree(labels.get(name, "")) for name, role in named.items() if role is Role.PARAMETER):
        return ArgumentRoles(named | inferred)

    verdicts = uses.is_weight_at_first_use
    for node in unnamed:
        if (is_weight := verdicts.get(node.id)) is not None:
            inferred.setdefault(node.id, _PARAMETER if is_weight else _INPUT)
        elif node.id in donated and uses.feeds_a_contraction(node):
            inferred.setdefault(node.id, Role.PARAMETER)
    quantised = [one for name, one in uses.packing.items() if Role.PARAMETER in (named.get(name), inferred.get(name))]
    scales = {name for packing in quantised for name in packing.scales}
    inferred |= {node.id: Role.BUFFER for node in unnamed if node.id in scales}
    parameters = {name for name, role in (named | inferred).items() if role is _PARAMETER}
    weights = [node for node in arguments if node.id in parameters]
    if weights and 2 * sum(map(is_handed_back, weights)) > len(weights):  # it trains
        rest = [node for node in unnamed if node.id not in inferred and is_handed_back(node)]
        state = [node for node in rest if not uses.feeds_a_contraction(node)]
        role = Role.BUFFER if all(map(_is_vector, state)) else Role.OPTIMISER_STATE  # batch norms have only vectors
        inferred |= {node.id: Role.PARAMETER for node in rest} | {node.id: role for node in state}
    if weights:
        inferred |= {node.id: Role.PARAMETER for node in unnamed if node.id not in inferred and _is_vector(node)}
    return _with_warning(arguments, named, inferred, [node for node in unnamed if node.id not in inferred], uses)


def _with_warning(
    arguments: Sequence[Node], named: dict[str, Role], inferred: dict[str, Role], undecided: Sequence[Node], uses: Uses
) -> ArgumentRoles:
    roles = named | inferred
    hides_weights = False
    if undecided and uses.contractions:
        weights = sum(node.outputs[0].elements for node in arguments if roles.get(node.id) is _PARAMETER)
        hides_weights = sum(node.outputs[0].elements for node in undecided) > _NEGLIGIBLE * weights
    sentences = []
    if guessed := sum(role is not _INPUT for role in inferred.values()):
        sentences.append(f"The roles of {units.plural(guessed, 'argument')} were told from use, not from names.")
    if undecided and uses.contractions:
        names = units.some([node.id for node in undecided])
        outcome = ", and the parameters aren't counted" if hides_weights else ""
        sentences.append(f"Nothing tells whether {names} hold weights or data: they are shown as inputs{outcome}.")
    return ArgumentRoles(roles, hides_weights, " ".join(sentences))


def _could_be_weights(node: Node, uses: Uses) -> bool:
    tensor = node.operation.outputs[0]
    family = tensor.dtype.family
    is_quantised = family == "int" and tensor.dtype.bits <= 8 and node.id in uses.as_weight
    return (family in ("float", "quantised") or is_quantised) and tensor.elements > 1


def _is_vector(node: Node) -> bool:
    return sum(size > 1 for size in node.outputs[0].shape) <= 1
