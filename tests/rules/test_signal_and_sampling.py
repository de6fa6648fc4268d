import numpy as np
import pytest

from tests.rules.numerics import rewritten, run, single
from tests.rules.sketch import Sketch, declines, lacks
from tests.rules.table import generates

FLOAT = ["float32"]


@generates("dft-to-matmul", then=lacks("DFT"))
def dft(s):
    s.vary(17, FLOAT)
    inverse, parts = s.randint(0, 1), s.randint(1, 2)
    onesided = s.randint(0, 1) if parts == 1 and not inverse else 0
    length = s.choice([None, np.array(4), np.array(9)])
    settings = {"axis": s.choice([1, 2, -2]), "inverse": inverse, "onesided": onesided}
    return s.op("DFT", s.input(2, *s.sizes(2, 3, 8), parts), dft_length=length, **settings)


def test_dft():
    assert declines("dft-to-matmul", single("DFT", [1, 8192, 1]))


@pytest.mark.parametrize("points", [8, 9])
def test_inverse_of_a_one_sided_spectrum(points):
    spectrum = np.random.default_rng(0).normal(size=(2, 5, 2)).astype(np.float32)
    model = single("DFT", spectrum.shape, np.array(points), inverse=1, onesided=1)
    wanted = np.fft.irfft(spectrum[..., 0] + 1j * spectrum[..., 1], points)
    np.testing.assert_allclose(run(rewritten(model, "dft-to-matmul"), spectrum)[..., 0], wanted, atol=1e-6)


@generates("stft-to-conv", then=lacks("STFT"))
def stft(s):
    s.vary(17, FLOAT)
    points = s.choice([8, 10, 16])
    framing = (s.gains(points), "") if s.random() < 0.5 else ("", np.array(points))
    return s.op("STFT", s.input(2, 40, 1), np.array(s.randint(1, 9)), *framing, onesided=s.randint(0, 1))


def test_stft():
    assert declines("stft-to-conv", single("STFT", [1, 40, 2], np.array(4), "", np.array(8), onesided=0))


@generates("affine-grid-to-matmul", then=lacks("AffineGrid"))
def affine_grid(s):
    s.vary(20, FLOAT)
    rank = s.randint(2, 3)
    return s.op(
        "AffineGrid",
        s.input(2, rank, rank + 1),
        size=[2, 1, *s.sizes(rank, 2, 5)],
        align_corners=s.randint(0, 1),
    )


@generates("resolve-constant-grid", then=lacks("GridSample"))
def constant_grids(s):
    s.vary(20, FLOAT)
    mode = s.choice(["linear", "nearest", "cubic"])
    rank, padding = (2, "zeros") if mode == "cubic" else (s.randint(2, 3), s.choice(["zeros", "border"]))
    x, grid = s.input(2, 3, *s.sizes(rank, 2, 5)), 2 * s.weights(2, *s.sizes(rank, 2, 4), rank)
    return s.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=s.randint(0, 1))


def test_constant_grids():
    grid = np.zeros((1, 2, 2, 2), np.float32)
    assert declines(
        "resolve-constant-grid", single("GridSample", [1, 1, 3, 3], grid, padding_mode="reflection")
    )


@generates("deform-conv-to-grid-sample", then=lacks("DeformConv"))
def deformable_convolution(s):
    s.vary(19, FLOAT)
    kernel, strides, dilations, pads = (
        s.sizes(2, 1, 3),
        s.sizes(2, 1, 2),
        s.sizes(2, 1, 2),
        s.sizes(4, 0, 2),
    )
    groups, offset_groups = s.sizes(2, 1, 2)
    sizes = [
        (6 + pads[i] + pads[i + 2] - dilations[i] * (kernel[i] - 1) - 1) // strides[i] + 1 for i in (0, 1)
    ]
    taps = offset_groups * kernel[0] * kernel[1]
    inputs = [
        s.input(2, 4, 6, 6),
        s.weights(2, 4 // groups, *kernel),
        s.op("Sin", s.input(2, 2 * taps, *sizes)),
    ]
    inputs += [s.weights(2), s.gains(2, taps, *sizes)][: s.randint(0, 2)]
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    return s.op("DeformConv", *inputs, group=groups, offset_group=offset_groups, **window)


@generates("col2im-to-gather", share=0.3, then=lacks("Col2Im"))
def col2im(s):
    s.vary(18, FLOAT)
    rank = s.randint(2, 3)
    block, strides, dilations = (np.array(s.sizes(rank, 1, 2)) for _ in range(3))
    sizes, pads = np.array(s.sizes(rank, 4, 6)), s.sizes(rank, 0, 1)
    counts = (sizes + 2 * np.array(pads) - dilations * (block - 1) - 1) // strides + 1
    x = s.input(2, 2 * int(block.prod()), int(counts.prod()))
    return s.op(
        "Col2Im", x, sizes, block, strides=strides.tolist(), dilations=dilations.tolist(), pads=pads * 2
    )


@generates("grid-sample-to-matmul", then=lacks("GridSample"))
def a_small_image_is_sampled_by_a_product(s):
    s.vary(16, FLOAT)
    grid = s.op("Mul", s.op("Sin", s.input(2, *s.sizes(2), 2)), np.float32(1.4))
    settings = {"padding_mode": s.choice(["zeros", "border"]), "align_corners": s.randint(0, 1)}
    return s.op("GridSample", s.input(2, 3, *s.sizes(2, 1, 6)), grid, **settings)


def test_a_small_image_is_sampled_by_a_product():
    s = Sketch()
    assert declines(
        "grid-sample-to-matmul", s.model(s.op("GridSample", s.input(1, 1, 2, 200), s.input(1, 2, 2, 2)))
    )
