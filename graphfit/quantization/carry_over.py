"""Give a quantised model the metadata and the input contract of its float original."""

from dataclasses import replace

from graphfit.formats.tflite import appended_files, metadata_entries, set_metadata_entry
from graphfit.graph import Model
from graphfit.preprocessing.contract import RAW, Contract
from graphfit.preprocessing.discovery import discover
from graphfit.preprocessing.image_input import ImageInput, image_inputs
from graphfit.preprocessing.write_back import Sidecars, record, shows_raw_pixels


def carry_over(original: Model, quantized: Model, asked: Contract) -> Sidecars:
    """`asked` is what the user said of the input. The scales hold only for pictures prepared that way."""
    if original.format == "tflite":
        appended_files(quantized).update(appended_files(original))
        for name, content in metadata_entries(original).items():
            if name not in metadata_entries(quantized):
                set_metadata_entry(quantized, name, content)
    else:
        quantized.metadata = dict(original.metadata)
    images = image_inputs(original)
    if len(images) != 1:
        return Sidecars()
    found = discover(original, images[0])
    contract = found.contract if found.original else asked.filled_from(found.contract)
    if contract.normalization is None and shows_raw_pixels(original):
        contract = replace(contract, normalization=RAW)
    is_embedded = all(statement.path is None for statement in found.statements)
    if contract == Contract() or (contract == found.contract and is_embedded and original.format == "onnx"):
        return Sidecars()
    tensor = quantized.graph.inputs[original.graph.inputs.index(images[0].tensor)]
    return record(quantized, found, ImageInput(tensor, images[0].layout), contract, None)
