"""The blocks into which ONNX Runtime's transformer optimiser fuses BERT and its relatives."""

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term, is_needed
from graphfit.rulebook.contrib.layers import microsoft
from graphfit.rulebook.normalizations._moments import over_root_mean_square, with_affine

DEFAULT_EPSILON = 1e-12


def _layer_norm(x: Term, scale: Tensor, bias: Tensor | None, epsilon: float) -> Term:
    if x.build.opset >= 17:
        return x.op("LayerNormalization", scale, bias, axis=-1, epsilon=epsilon)
    last = [x.rank - 1]
    return with_affine(over_root_mean_square(x - x.reduce("ReduceMean", last), last, epsilon)[0], scale, bias)


def _rms_norm(x: Term, scale: Tensor, epsilon: float) -> Term:
    if x.build.opset >= 23:
        return x.op("RMSNormalization", scale, axis=-1, epsilon=epsilon)
    # It is no standard operator, and so is used only in a model that depends on it already.
    if any(node.op == "SimplifiedLayerNormalization" for node in x.build.graph.members):
        fused = x.op("SimplifiedLayerNormalization", scale, axis=-1, epsilon=epsilon)
        if fused.accepted:
            return fused
    return over_root_mean_square(x, [x.rank - 1], epsilon)[0] * scale


def replace_outputs(node: Node, results: dict[int, Term]) -> Replace | Skip:
    needed = {index: output for index, output in enumerate(node.outputs) if is_needed(output)}
    if missing := needed.keys() - results.keys():
        return Skip(f"its output {needed[min(missing)].name} is read")
    return Replace({output: results[index].tensor for index, output in needed.items()})


@rule(
    "unfuse-skip-norm",
    root=microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
    cures_only=True,
)
def unfuse_skip_norm(node: Node, build: Builder) -> Proposal:
    """Write a SkipLayerNormalization, plain or simplified, as sums and a layer or RMS normalisation.

    A node whose mean or deviation is read is left alone.
    """
    is_rms, epsilon = "Simplified" in node.op, node.attrs.get("epsilon", DEFAULT_EPSILON)
    total, scale = Term.of(node, build) + node.inputs[1], node.inputs[2]
    if bias := node.input(3 if is_rms else 4):
        total = total + bias
    if not is_rms:
        normal = _layer_norm(total, scale, node.input(3), epsilon)
    else:
        normal = _rms_norm(total, scale, epsilon)
    return replace_outputs(node, {0: normal, 3: total})


@rule("unfuse-embedding", root=microsoft("EmbedLayerNormalization"), cures_only=True)
def unfuse_embedding(node: Node, build: Builder) -> Proposal:
    """Write an EmbedLayerNormalization as Gathers, sums and a layer normalisation."""
    tokens, words, positions = (Term.of(node, build, index) for index in (0, 2, 3))
    batch, length = tokens.dims
    places = node.input(8)
    total = words.op("Gather", tokens) + (
        positions.op("Gather", places) if places else positions.slice(0, 0, length)
    )
    if segments := node.input(1):
        total = total + Term.of(node, build, 4).op("Gather", segments)
    normal = _layer_norm(total, node.inputs[5], node.input(6), node.attrs.get("epsilon", DEFAULT_EPSILON))
    lengths = tokens.zeros([batch])
    if mask := node.input(7):
        lengths = Term(build, mask).op("Equal", 1).cast(tokens.dtype).reduce("ReduceSum", [1], False)
    return replace_outputs(node, {0: normal, 1: lengths, 2: total})
