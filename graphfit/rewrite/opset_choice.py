"""Choose the opsets in which a second search might cure what the first could not."""

from collections.abc import Sequence

from graphfit.profiles import Profile
from graphfit.rewrite.rule import ANY_OPERATOR, Rule
from graphfit.rewrite.search import Search
from graphfit.simulate.window import surroundings

# From here on, most settings are inputs and most operators take most types.
COMFORTABLE_OPSET = 13


def promising_opsets(search: Search, profiles: Sequence[Profile], rules: Sequence[Rule]) -> list[int]:
    """The opsets worth another search, nearest first."""
    model = search.editor.model
    if model.format != "onnx" or search.standing.is_clean:
        return []
    current = model.dialect.opset
    lowest = max(profile.opset.min for profile in profiles)
    highest = min((profile.opset.max for profile in profiles if profile.opset.max), default=None)
    refused = [node for node in search.standing.on_cpu if all(t.is_static for t in node.reads())]
    near = {ANY_OPERATOR, *(node.op for node in surroundings(refused, 1))} if refused else set()
    wanted = {rule.min_opset for rule in rules if not near.isdisjoint(rule.roots)}
    wanted |= {lowest, COMFORTABLE_OPSET} if refused else {lowest}
    if highest is not None and current > highest:
        return [highest]
    return sorted(opset for opset in wanted if max(current + 1, lowest) <= opset <= (highest or opset))[-2:]
