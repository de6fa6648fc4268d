"""Let several models read their weights from one file, in which each tensor stands once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from graphfit.files import atomic_writer, map_file
from graphfit.formats.onnx.skim import without_weights
from graphfit.formats.onnx.storage import ALIGNMENT, SMALLEST_EXTERNAL, all_tensors, point
from graphfit.formats.onnx.weights import Weights, is_elsewhere, stored_bytes


def share_weights(sources: Sequence[Path], destinations: Sequence[Path], data_file: Path) -> None:
    """Copy each model to its destination, which must lie beside `data_file`."""
    offsets: dict[bytes, int] = {}
    with atomic_writer(data_file) as file:
        for source, destination in zip(sources, destinations, strict=True):
            contents = map_file(source, source.name)
            model, weights = (
                ModelProto.FromString(without_weights(contents)),
                Weights(source.name, contents, source),
            )
            for tensor in all_tensors(model):
                chunks = (
                    list(weights.chunks(tensor)) if is_elsewhere(tensor) else [memoryview(tensor.raw_data)]
                )
                if sum(map(len, chunks)) < SMALLEST_EXTERNAL:
                    if is_elsewhere(tensor):
                        tensor.raw_data = b"".join(chunks)
                        tensor.ClearField("external_data")
                        tensor.ClearField("data_location")
                    continue
                digest = hashlib.sha256()
                for chunk in chunks:
                    digest.update(chunk)
                if (key := digest.digest()) not in offsets:
                    file.write(
                        bytes(-file.tell() % (ALIGNMENT if stored_bytes(tensor) >= 256 * ALIGNMENT else 64))
                    )
                    offsets[key] = file.tell()
                    file.writelines(chunks)
                tensor.ClearField("raw_data")
                point(tensor, data_file.name, offsets[key])
            with atomic_writer(destination) as graph_file:
                graph_file.write(model.SerializeToString())
