from torch import nn


class Bend(nn.Module):
    def forward(self, x): return (x * 0.01).acos()  # fmt: skip


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 2, 1)
        self.bend = Bend()
        self.act = nn.Mish()
        self.last = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return self.last(self.act(self.bend(self.first(x))))
