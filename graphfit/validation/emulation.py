"""Run a model on the CPU in the arithmetic of a float16 target, and say where its values do not fit.

It needs no vendor's SDK. It foretells what range and rounding do to a model, and the faults that the profile
records; it knows nothing else of the vendor's kernels.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from graphfit.errors import first_line
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.numerics.arithmetic import Seen
from graphfit.numerics.twin import home_of, in_float16, ranges_in, with_ranges
from graphfit.runtimes import CPU_ADAPTERS, Toolchain
from graphfit.runtimes.placement import Values
from graphfit.simulate.hazards import half_steps
from graphfit.simulate.placement import Outline
from graphfit.validation import tflite_twin
from graphfit.validation.metrics import BEST_SQNR_DB, is_float, leaves, measure
from graphfit.validation.randomness import depends_on_chance, with_seeds
from graphfit.validation.reference import AS_WRITTEN, TRIAL_LIMIT_S

#: Float16's rounding alone leaves 35 to 70 dB. Below this, something else has happened.
RIGHT_DB = 25.0
#: Above this a result needs no explaining.
GOOD_DB = 40.0
#: An output of indices or flags of which one in a hundred differs counts as 30 dB.
DISCRETE_ALLOWANCE_DB = 10.0
RANKINGS: tuple[str, ...] = ("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK")
RANKINGS += ("ARG_MAX", "ARG_MIN", "TOPK_V2", "WHERE", "custom.TFLite_Detection_PostProcess")


def ranks_values(model: Model) -> bool:
    """Whether near ties may come out in another order, which no distance between outputs can judge."""
    return any(node.op in RANKINGS for node in model.walk())


class Emulator:
    """For models of one format, as they were read. Unless it is given a runtime, use it in a `with` block."""

    def __init__(self, runtime: Toolchain | None = None) -> None:
        """`runtime` is the format's own on the CPU, with its optimiser off, if one is open already."""
        self._resources, self._runtime = ExitStack(), runtime
        self.error: str | None = None  # The latest reason why a model did not run.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._resources.close()

    def as_target(self, outline: Outline, feeds: Sequence[Values]) -> list[Values | None]:
        """The outputs for each feed, or None where the model does not run."""
        steps = {step: outline.nodes_of(step) for step in half_steps(outline)}
        with _on_disk(outline.model) as model:
            if model.format == "onnx":
                return self._run(model, in_float16(model, steps, outline.profile.arithmetic), feeds)
            assert model.path is not None
            tflite_twin.round_to_float16(model, steps, outline.profile.arithmetic)
            return self._run(model, model.dialect.write(model, model.path.with_stem("twin"))[0], feeds)

    def survey(self, model: Model, feeds: Sequence[Values]) -> tuple[list[Values | None], Seen]:
        """The outputs in the model's own types, and the range of each float over all the feeds."""
        names = [tensor.name for tensor in model.graph.outputs]
        with _on_disk(model) as saved:
            if saved.format == "onnx":
                runs = self._run(saved, with_ranges(saved), feeds)
                seen = ranges_in(filter(None, runs))
            else:
                assert saved.path is not None
                wanted = json.dumps([*names, *tflite_twin.computed_floats(saved)])
                runs = self._run(saved, saved.path, feeds, {"tensors": wanted})
                seen = tflite_twin.ranges_of(filter(None, runs))
        return [run and {name: run[name] for name in names if name in run} for run in runs], seen

    def _run(
        self,
        model: Model,
        source: bytes | Path,
        feeds: Sequence[Values],
        options: dict[str, str] | None = None,
    ) -> list[Values | None]:
        if self._runtime is None:
            runtime = Toolchain(CPU_ADAPTERS[model.format], AS_WRITTEN[model.format], timeout=TRIAL_LIMIT_S)
            self._runtime = self._resources.enter_context(runtime)
        if isinstance(source, bytes) and depends_on_chance(model):
            source = with_seeds(source)
        run = self._runtime.run(
            source, feeds, options=options, place=False, weights_folder=home_of(model).parent
        )
        self.error = next((first_line(trial.error) for trial in run.trials if trial.error), self.error)
        return [trial.outputs for trial in run.trials]


@contextmanager
def _on_disk(model: Model) -> Iterator[Model]:
    """An ONNX twin points into the model's file. A TFLite twin is made by editing, and so needs a copy."""
    if model.path is not None and model.format == "onnx":
        yield model
        return
    with TemporaryDirectory() as folder:
        yield load(model.dialect.write(model, Path(folder, f"model.{model.format}"))[0])


def closeness_db(expected: Values, actual: Values, negligible: float = 0.0) -> float:
    """The worst output's signal-to-noise ratio.

    An output whose error is below `negligible` is taken to be too near zero to judge, if it would fail.
    """
    scores = (score for name, want in expected.items() for score in _scores(want, actual[name], negligible))
    return min(scores, default=BEST_SQNR_DB)


def _scores(want: Any, got: Any, negligible: float) -> Iterator[float]:
    for old, new in zip(leaves(want), leaves(got), strict=False):
        if old.shape != new.shape:
            yield -BEST_SQNR_DB
        elif is_float(old):
            # A device that has no infinity gives its largest number, which serves as well.
            finite = np.isfinite(old)
            error = measure("", [(old[finite], new[finite])])
            if error.mismatch:
                yield -BEST_SQNR_DB
            elif error.max_abs > negligible or error.sqnr_db >= GOOD_DB:
                yield error.sqnr_db
        elif old.size and (share := float(np.mean(old != new))):
            # Indices may be far off in a few places, and pixels off by one in many.
            yield max(DISCRETE_ALLOWANCE_DB - 10 * math.log10(share), measure("", [(old, new)]).sqnr_db)
