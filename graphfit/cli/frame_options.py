"""The options that say how pictures reach a model, shared by the commands that take them."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.settings import Preprocessing

Command = Callable[..., None]
DATA_HELP = (
    "A file or folder of images, .npy or .npz arrays, or raw NV12, NV16, NV24 or YUYV frames; or a .txt."
)
PRESETS_HELP = "unsigned (x/255), signed (x/127.5 - 1), raw or imagenet"
DataPath = Annotated[Path | None, typer.Option("--data", metavar="PATH", help=DATA_HELP)]


def _text(metavar: str, description: str, *flags: str) -> Any:
    return Annotated[str | None, typer.Option(*flags, metavar=metavar, help=description)]


MODEL_OPTIONS = {
    "normalize": _text("PRESET", f"What the model expects: {PRESETS_HELP}."),
    "mean": _text(
        "R,G,B", "The mean that is subtracted from a pixel, on the 0-255 scale (123.675, not 0.485)."
    ),
    "std": _text("R,G,B", "What the pixel is then divided by, on the 0-255 scale (58.395, not 0.229)."),
    "model_color": _text("ORDER", "The channel order that the model was trained on: rgb (default) or bgr."),
}
PREPROCESSING_OPTIONS = MODEL_OPTIONS | {
    "normalize": _text("PRESET", f"Build in {PRESETS_HELP}, or auto for what the model's metadata states."),
    "input_color": _text("FORMAT", "What the fixed model takes: rgb, bgr, rgba, bgra or grey."),
    "input_type": _text("TYPE", "Take pixels as uint8, or as int8 less 128. Builds the normalisation in."),
    "image_input": _text("NAME", "The input to change, where several could be images."),
}
FRAME_OPTIONS = MODEL_OPTIONS | {
    "resize": _text(
        "HOW", "stretch, letterbox or crop (the centre). Default: the model's contract, or stretch."
    ),
    "pad": _text("R,G,B", "The letterbox's colour, as pixel values from 0 to 255. Default: 114."),
    "crop": _text("X,Y,W,H", "Use only this part of each frame."),
    "rotate": Annotated[
        int, typer.Option(metavar="DEGREES", help="Turn each frame clockwise: 90, 180 or 270.")
    ],
    "flip": _text("AXIS", "Mirror each frame after turning it: horizontal or vertical."),
    "tile": Annotated[
        float | None,
        typer.Option(
            metavar="OVERLAP", help="Cut each frame into tiles of the model's size, such as with 0.2."
        ),
    ],
    "frame_size": _text("WxH", "The size of raw frames. Default: from a name such as a_1920x1080.nv12."),
    "frame_format": _text("FORMAT", "nv12, nv16, nv24 or yuyv. Default: from the file's name."),
    "yuv": _text(
        "CODING", "bt601, bt709 or bt2020, with -full for full range. Default: by the frame's height."
    ),
    "samples": Annotated[int | None, typer.Option(metavar="N", help="Use at most N samples, evenly spaced.")],
    "tokenizer": _text(
        "PATH", "For text, one on each line: the tokenizer.json. Default: the one beside the model."
    ),
}


def gathered(parameter: str, settings: type, options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Show typer one option for each field of `settings`, and hand the command one object in their place."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            fields = {name: arguments.pop(name) for name in options}
            command(**arguments, **{parameter: settings(**fields)})

        signature = inspect.signature(command)
        kept = [given for given in signature.parameters.values() if given.name != parameter]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=getattr(settings, name), annotation=hint
            )
            for name, hint in options.items()
        ]
        run.__dict__["__signature__"] = signature.replace(parameters=kept + added)
        run.__annotations__ = {given.name: given.annotation for given in kept + added}
        return run

    return decorate


with_preprocessing_options = gathered("preprocessing", Preprocessing, PREPROCESSING_OPTIONS)
with_frame_options = gathered("frames", FrameSettings, FRAME_OPTIONS)
