"""Scale a matrix product instead of its first factor.

Attention may scale its queries or its scores, and a compiler may know only the second form. The scale must
be one constant number. A Transpose may stand between it and the product. In float16 the product must fit
before it is scaled.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import FLOAT16_MAX, Term


@rule("scale-after-product", root="MatMul", cures_only=True)
def scale_after_product(product: Node, build: Builder) -> Proposal:
    swap = product.inputs[0].made_by("Transpose")
    scaling = (swap or product).inputs[0].made_by("Mul")
    if scaling is None or not product.output.is_float:
        return None
    data, scale = sorted(scaling.inputs, key=lambda tensor: tensor.is_constant)
    if scale.scalar() is None or data.dims != scaling.output.dims:
        return None
    if abs(scale.scalar()) < 1:
        build.needs(product.output, FLOAT16_MAX * abs(scale.scalar()))
    factor = Term(build, build.again(swap, data) if swap else data)
    return ((factor @ product.inputs[1]) * float(scale.scalar())).tensor
