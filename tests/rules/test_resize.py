import numpy as np

from tests.rules.sketch import RULES, Sketch, applied_once, declines, lacks, refusing
from tests.rules.table import for_each, generates
from tests.support import apply_rule

COORDINATES = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def resize(s, shape, *, sizes=None, scales=(), roi=(), where="half_pixel", **settings):
    floats = [np.array(values, "float32") if len(values) or s.opset < 13 else "" for values in (roi, scales)]
    return s.op(
        "Resize", s.input(*shape), *floats, sizes=sizes, coordinate_transformation_mode=where, **settings
    )


def any_resize(s):
    s.vary(dtypes=("float32",))
    shape, mode = [1, 2, *s.sizes(2, 2, 9)], s.choice(["nearest", "linear", "cubic"])
    scales = [
        1.0,
        1.0,
        *(s.choice([0.5, 0.6, 1, 1.5, 1.7, 2, 3][3 * (s.opset < 10) :]) * 1.0 for _ in range(2)),
    ]
    if s.opset < 11:
        op, mode = "Upsample" if s.opset < 10 else "Resize", s.choice(["nearest", "linear"])
        return s.op(op, s.input(*shape), mode=mode, scales=scales if s.opset < 9 else np.float32(scales))
    settings = {"scales": scales} if s.random() < 0.5 else {"sizes": [1, 2, *s.sizes(2, 1, 14)]}
    where = s.choice([*COORDINATES, "tf_crop_and_resize", *["half_pixel_symmetric"] * (s.opset >= 19)])
    if where == "tf_crop_and_resize":
        settings = {
            "sizes": [1, 2, 10, 11],
            "roi": [0, 0, 0.1, -0.2, 1, 1, 1.3, 0.9],
            "extrapolation_value": 3.0,
        }
    elif s.opset >= 18 and mode != "nearest":
        settings["antialias"] = s.randint(0, 1)
    if mode == "cubic":
        settings |= {"cubic_coeff_a": s.choice([-0.5, -0.75]), "exclude_outside": s.randint(0, 1)}
    return resize(s, shape, where=where, mode=mode, nearest_mode=s.choice(ROUNDINGS), **settings)


@for_each([(), ("MatMul",), ("Gather",)])
def _any_resize_goes_axis_by_axis(refused):
    generates("resize-by-axis", any_resize, refusing(*refused), share=0.8, then=lacks("Resize", "Upsample"))


def only(mode, where, rounding="floor"):
    def accepts(node):
        return node.op != "Resize" or (
            (node.output.rank, node.attrs["mode"], node.attrs["coordinate_transformation_mode"])
            == (4, mode, where)
            and (mode != "nearest" or node.attrs["nearest_mode"] == rounding)
        )

    return accepts


@generates("swap-resize-mode", accepts=only("nearest", "asymmetric"), share=0.1)
def modes_swap_only_where_they_agree(s):
    s.vary(11, ("float32", "uint8"))
    scales = [1, 1, *s.choices([0.5, 1.5, 2, 2, 3, 4], k=2)]
    return resize(
        s, [1, 2, 4, 6], scales=scales, where=s.choice(COORDINATES), nearest_mode=s.choice(ROUNDINGS)
    )


def test_antialias_does_nothing_when_enlarging():
    s = Sketch(opset=18)
    model = s.model(resize(s, [1, 2, 4, 4], sizes=[1, 2, 9, 7], mode="linear", antialias=1))
    applied_once("swap-resize-mode", model, lambda node: not node.attrs.get("antialias"))


def test_only_the_approximate_rule_changes_pixels():
    s = Sketch()
    model, accepts = s.model(resize(s, [1, 2, 6, 6], sizes=[1, 2, 9, 9], mode="cubic")), refusing()
    assert declines("swap-resize-mode", model, only("linear", "half_pixel"))
    (node,) = apply_rule(RULES["approximate-resize"], model, accepts).model.graph.node
    assert {a.s for a in node.attribute} >= {b"linear"} and b"asymmetric" not in {a.s for a in node.attribute}
    assert RULES["approximate-resize"].kind == "approximate"


@generates("resize-as-image", accepts=only("linear", "half_pixel"))
def other_ranks_and_layouts_become_images(s):
    s.vary(11, ("float32",))
    shape, sizes = s.choice(
        [
            ([2, 3, 5], [2, 3, 8]),
            ([1, 4, 5, 3], [1, 7, 3, 3]),
            ([1, 2, 3, 4, 5], [1, 2, 5, 7, 4]),
            ([3, 4], [5, 7]),
        ]
    )
    return resize(s, shape, sizes=sizes, mode="linear")


@for_each([(), ("DepthToSpace",)])
def _whole_factors_repeat_pixels(refused):
    def draw(s):
        s.vary(11)
        return resize(s, [2, 3, 3, 4], scales=[1, 1, 2, s.randint(1, 3)], nearest_mode=s.choice(ROUNDINGS))

    generates("upsample-by-repeating", draw, refusing(*refused), share=0.25, then=lacks("Resize"))


@generates("downsample-by-pooling", share=0.1, then=lacks("Resize"))
def halving_is_a_pool(s):
    s.vary(11, ("float32",))
    scales = [1, 1, 0.5, s.choice([1, 0.5, 0.25])]
    return resize(s, [1, 2, 8, 12], scales=scales, mode="linear", where=s.choice(COORDINATES))


def test_an_idle_resize_goes_but_a_crop_of_the_same_size_stays():
    s = Sketch()
    idle = s.op("Relu", resize(s, [1, 2, 4, 4], sizes=[1, 2, 4, 4], mode="linear"))
    assert applied_once("drop-idle-resize", s.model(idle)).ops == ["Relu"]
    s = Sketch()
    crop = resize(
        s, [1, 1, 4, 4], sizes=[1, 1, 4, 4], roi=[0, 0, 0, 0, 1, 1, 0.5, 0.5], where="tf_crop_and_resize"
    )
    assert declines("drop-idle-resize", s.model(crop))


def test_interpolated_integers_are_left_alone():
    s = Sketch(dtype="uint8")
    assert declines("resize-by-axis", s.model(resize(s, [1, 1, 4, 4], sizes=[1, 1, 7, 7], mode="linear")))
