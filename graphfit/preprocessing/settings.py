"""What `fix` is asked to build into a model."""

from dataclasses import dataclass

from graphfit.preprocessing.contract import (
    CHANNELS,
    PRESETS,
    Normalization,
    Numbers,
    choice,
    normalization_from,
)

AUTO = "auto"
INPUT_TYPES = ("uint8", "int8")


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The options of the same names. Mean and std are on the 0-255 scale, in R, G, B order."""

    normalize: str | None = None  # A preset, or "auto" for what the model's metadata states.
    mean: Numbers | None = None
    std: Numbers | None = None
    model_color: str | None = None  # What the model was trained on.
    input_color: str | None = None  # What the caller will feed.
    input_type: str | None = None
    image_input: str | None = None

    def __post_init__(self) -> None:
        words = {"model_color": CHANNELS, "input_color": CHANNELS, "input_type": INPUT_TYPES}
        for name, valid in (*words.items(), ("normalize", (*PRESETS, AUTO))):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, choice(value, valid, f"--{name.replace('_', '-')}"))
        _ = self.normalization  # Parsed now, so that a mistake stops the command at once.

    @property
    def normalization(self) -> Normalization | None:
        return normalization_from(None if self.normalize == AUTO else self.normalize, self.mean, self.std)

    @property
    def wants_normalization(self) -> bool:
        """Bytes cannot hold normalised values, so an input of bytes needs it too."""
        return any(value is not None for value in (self.normalize, self.mean, self.std, self.input_type))

    def __bool__(self) -> bool:
        return self.wants_normalization or self.input_color is not None
