"""The simulator's answer in the form of a toolchain's, so that the two can be set side by side."""

from graphfit.graph import Model
from graphfit.profiles import Profile
from graphfit.runtimes import PlacedNode, Placement
from graphfit.simulate import Simulation, simulate
from graphfit.validation.compiled import compiled_nodes


def simulation_for(model: Model, profile: Profile) -> Simulation | None:
    """None where there is nothing to predict: on the CPU alone, or for a model that is compiled already."""
    return None if profile.name == "cpu" or compiled_nodes(model) else simulate(model, profile)


def predict(model: Model, profile: Profile) -> Placement | None:
    simulation = simulation_for(model, profile)
    if simulation is None:
        return None
    if not simulation.loads:
        return Placement(loads=False, error=simulation.failures[0][1].message)
    is_tflite = model.format == "tflite"
    return Placement(
        loads=True,
        partitions=len(simulation.partitions),
        cpu=tuple(
            PlacedNode(each.name, each.op, each.node.order if is_tflite else None, each.reason)
            for each in simulation.cpu
            # LiteRT's plan is read for the main subgraph only.
            if not is_tflite or each.node.graph is model.graph
        ),
    )
