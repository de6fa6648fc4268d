"""What the compiler removes or fuses before it decides where nodes run."""

from graphfit.extend import Context, Lowered, lowering
from graphfit.graph import Node


@lowering("acme-drop-identity", roots=["Identity"])
def drop_identity(node: Node, context: Context) -> Lowered | None:
    return Lowered([node], forward=node.inputs)
