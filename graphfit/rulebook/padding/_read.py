"""A Pad node's settings, the same for every opset."""

from dataclasses import dataclass

from graphfit.graph import Node


@dataclass(frozen=True)
class Padding:
    begins: list[int]
    ends: list[int]
    mode: str
    value: float

    @property
    def crops(self) -> bool:
        return min(self.begins + self.ends, default=0) < 0

    @property
    def adds_zeros(self) -> bool:
        return self.mode == "constant" and self.value == 0 and not self.crops

    def touches(self, axis: int) -> bool:
        return bool(self.begins[axis] or self.ends[axis])


def padding_of(pad: Node) -> Padding:
    rank, amounts = pad.inputs[0].rank, pad.arg("pads")
    axes = pad.arg("axes", range(rank))
    begins, ends = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        begins[axis], ends[axis] = amounts[index], amounts[index + len(axes)]
    mode, fill = pad.attrs.get("mode", "constant"), pad.input(2)
    value = pad.attrs.get("value", 0) if fill is None else fill.array().item()
    return Padding(begins, ends, mode, value if mode == "constant" else 0)
