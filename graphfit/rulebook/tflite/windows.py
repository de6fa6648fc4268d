"""Run a convolution or pool at a smaller stride that the target takes, and keep every nth result."""

from functools import partial

from graphfit.formats.tflite.operators import POOLS
from graphfit.formats.tflite.views import CONVOLUTIONS
from graphfit.graph import Node, Tensor
from graphfit.graph.views import typed
from graphfit.graph.windows import sweeps_of
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import accepted_form, take
from graphfit.rulebook.tflite._declare import cure


@cure("tflite-stride-to-slice", root=(*CONVOLUTIONS, *POOLS))
def stride_to_slice(node: Node, build: Builder) -> Proposal:
    sweeps = sweeps_of(node)

    def at_most(limit: int) -> Tensor | None:
        down, across = (max(n for n in range(1, limit + 1) if sweep.stride % n == 0) for sweep in sweeps)
        result = build.again(node, *node.inputs, like=typed(node.output), stride_h=down, stride_w=across)
        for axis, old, new in zip((1, 2), sweeps, sweeps_of(build.nodes[-1]), strict=True):
            first, misfit = divmod(new.begin - old.begin, new.stride)
            if misfit:
                return None
            if (kept := range(first, new.count, old.stride // new.stride)[: old.count]) != range(new.count):
                result = take(build, result, axis, kept)
        return result if result.shape == node.output.shape else None

    largest = max(sweep.stride for sweep in sweeps)
    return accepted_form(build, [partial(at_most, limit) for limit in (3, 2, 1) if limit < largest])
