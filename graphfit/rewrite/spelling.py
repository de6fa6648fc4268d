"""Replace the operators that an older opset lacks, so that the model can be converted to it."""

from collections.abc import Callable, Sequence

from graphfit.graph import Model, Node
from graphfit.numerics.arithmetic import Arithmetic, Assumption
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.editor import Change, Editor, is_live
from graphfit.rewrite.rule import ANY_OPERATOR, Kind, Rule

DEEPEST = 3  # A definition may use other new operators.


class Speller:
    def __init__(self, rules: Sequence[Rule], arithmetic: Arithmetic) -> None:
        exact = (rule for rule in rules if rule.kind is Kind.EXACT and "onnx" in rule.formats)
        # An operator's own rules go before its general definition, which may overflow.
        self._rules = sorted(exact, key=lambda rule: ANY_OPERATOR in rule.roots)
        self._arithmetic = arithmetic
        self.assumptions: tuple[Assumption, ...] = ()

    def spell_out(self, model: Model, has: Callable[[Node], bool]) -> bool:
        """Whether all that the opset does not have is gone."""
        editor = Editor(model, self._arithmetic)

        def is_gone(node: Node, depth: int) -> bool:
            if not is_live(node) or has(node):
                return True
            start = editor.journal.position
            for rule in (rule for rule in self._rules if depth and {node.op, ANY_OPERATOR} & {*rule.roots}):
                change = attempt(rule, node, editor, has)
                made = change.added if isinstance(change, Change) else []
                if not is_live(node) and all(is_gone(new, depth - 1) for new in made):
                    return True
                editor.journal.seek(start)
            return False

        succeeded = all(is_gone(node, DEEPEST) for node in list(model.walk()))
        self.assumptions = editor.assumptions
        return succeeded
