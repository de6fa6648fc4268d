"""The `[cost]` table of a profile."""

from typing import Annotated

from graphfit.tables import Table

Rate = Annotated[float, {"gt": 0}]
OptionalRate = Annotated[float | None, {"gt": 0}]
Count = Annotated[int, {"gt": 0}]
Duration = Annotated[float, {"ge": 0}]


class Cost(Table):
    """The figures of the latency estimate. The defaults are round guesses, good only for ranking rewrites."""

    #: What the accelerator's figures were fitted to, and how well. Empty disowns inherited ones.
    source: str | None = None
    crossing_us: Duration = 200
    crossing_gb_per_s: Rate = 2
    launch_us: Duration = 5
    accelerator_gmacs: Rate = 1000
    accelerator_gb_per_s: Rate = 20
    #: Each of these is the figure above unless it is given.
    depthwise_gmacs: OptionalRate = None
    elementwise_gb_per_s: OptionalRate = None
    weights_gb_per_s: OptionalRate = None  # Without it, reading weights takes no time.
    #: Of MACs on 8-bit activations. On 16-bit ones it is halved.
    integer_speedup: Rate = 1
    #: A layer's input and output channels are rounded up to multiples of these.
    input_block: Count = 1
    output_block: Count = 1
    #: A Conv with a longer stride is computed at a divisor of it, and most of the result is dropped.
    longest_stride: Annotated[int | None, {"gt": 0}] = None
    cpu_launch_us: Duration = 1
    cpu_gmacs: Rate = 20
    cpu_gb_per_s: Rate = 5
    cpu_integer_gmacs: OptionalRate = None
    #: Of arithmetic on each element. Without them, such operators cost only their memory traffic.
    cpu_gelements: OptionalRate = None
    cpu_integer_gelements: OptionalRate = None

    @property
    def is_fitted(self) -> bool:
        """Whether its milliseconds mean anything: they have a source, or are the user's own."""
        return "accelerator_gmacs" in vars(self) if self.source is None else bool(self.source)
