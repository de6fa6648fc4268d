"""What the profile's limits can be about, besides graphfit's own facts."""

import math

from graphfit.extend import fact
from graphfit.graph import Node


@fact
def kernel_area(node: Node) -> int:
    """The number of taps in one filter of a convolution."""
    return math.prod(node.inputs[1].dims[2:])
