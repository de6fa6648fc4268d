import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from graphfit import InputError
from graphfit.formats import load
from graphfit.preprocessing.feeds import load_data
from graphfit.preprocessing.frame_settings import FrameSettings
from tests.preprocessing.pictures import MEAN, STD, built, nchw, onnx_model, pixels, run, tflite_model
from tests.support import parse

TWO_INPUTS = "(int64[1,4] ids, float[2] gain) => (float[2] y) { y = Relu(gain) }"


@pytest.fixture
def camera():
    return Image


def raw_pixels(path, **settings):
    """Each sample as the 6x8 RGB picture that the model is given."""
    data = load_data(load(onnx_model()), path, FrameSettings(normalize="raw", **settings))
    return [feed["x"][0].transpose(1, 2, 0) for feed in data.feeds]


def saved(path, array):
    np.save(path / "sample.npy", array)
    return path / "sample.npy"


@pytest.mark.parametrize(
    ("shape", "count"), [((1, 3, 6, 8), 1), ((3, 6, 8), 1), ((5, 3, 6, 8), 5), ((5, 1, 3, 6, 8), 5)]
)
def test_float_arrays_are_fed_as_they_are(tmp_path, shape, count):
    array = np.random.default_rng(0).normal(size=shape)
    feeds = load_data(load(onnx_model()), saved(tmp_path, array)).feeds
    np.testing.assert_array_equal([feed["x"] for feed in feeds], array.astype("f").reshape(count, 1, 3, 6, 8))


def test_an_archive_feeds_several_inputs(tmp_path):
    np.savez(tmp_path / "a.npz", ids=np.arange(12).reshape(3, 4), gain=[1, 2], labels=[0])
    feeds = load_data(load(parse(TWO_INPUTS)), tmp_path).feeds
    assert [feed["ids"].tolist() for feed in feeds] == [[[0, 1, 2, 3]], [[4, 5, 6, 7]], [[8, 9, 10, 11]]]
    assert feeds[2]["gain"].dtype == np.float32


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"idz": [[1, 2, 3, 4]], "gain": [1, 2]}, "no array for input 'ids'; did you mean 'idz'"),
        ({"ids": [[1, 2, 3]], "gain": [1, 2]}, "1x3 does not fit input 'ids', which is 1x4"),
        ({"ids": [[1.5, 2, 3, 4]], "gain": [1, 2]}, "values that the int64 input"),
        ({"ids": [[1, 2, 3, 4]], "gain": [1, np.nan]}, "NaN"),
        ({"ids": np.ones((3, 4)), "gain": np.ones((2, 2))}, "different numbers of samples"),
        ({"ids": np.array([{}]), "gain": [1, 2]}, "Python objects"),
    ],
)
def test_unfit_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_data(load(parse(TWO_INPUTS)), tmp_path)


def test_a_quantised_input_rounds_halves_up_and_clamps(tmp_path):
    values = np.resize([-0.75, -0.25, 0.25, 0.75, 900, -900], (1, 6, 8, 3))
    (feed,) = load_data(load(tflite_model(0.5, 3)), saved(tmp_path, values)).feeds
    assert feed["x"].ravel()[:6].tolist() == [2, 3, 4, 5, 127, -128]


def test_bytes_of_the_right_size_are_a_picture(tmp_path):
    path, model = saved(tmp_path, pixels()), load(onnx_model())
    (feed,) = load_data(model, path, FrameSettings(normalize="imagenet", model_color="bgr")).feeds
    np.testing.assert_allclose(feed["x"], nchw(((pixels() - MEAN) / STD)[..., ::-1]), atol=1e-6)
    assert "divided by 255" in load_data(model, path).warnings[0]


def test_samples_are_spread_over_the_set(tmp_path):
    for number in range(10):
        np.save(tmp_path / f"{number}.npy", np.full((1, 3, 6, 8), number, "f"))
    (tmp_path / "._0.npy").write_bytes(b"left by a Mac")
    assert [each.max() for each in raw_pixels(tmp_path, samples=5)] == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("for_original", [True, False])
def test_arrays_for_either_form_feed_both(tmp_path, for_original):
    fixed, _ = built(onnx_model(), normalize="imagenet", input_type="uint8")
    real = nchw((pixels() - MEAN) / STD)
    path = saved(tmp_path, real if for_original else nchw(pixels(), np.uint8))
    data = load_data(load(fixed), path, original=load(onnx_model()))
    np.testing.assert_array_equal(data.feeds[0]["x"], nchw(pixels(), np.uint8))
    np.testing.assert_allclose(data.original_feeds[0]["x"], real, atol=1e-6)


def yuv_frame(name, luma, u, v):
    height, width = luma.shape
    if name == "yuyv":
        return np.stack([luma, np.resize([u, v], luma.shape)], axis=-1).astype(np.uint8).tobytes()
    rows = {"nv12": height // 2, "nv16": height, "nv24": 2 * height}[name]
    return np.concatenate([luma, np.resize([u, v], (rows, width))]).astype(np.uint8).tobytes()


@pytest.mark.parametrize("name", ["nv12", "nv16", "nv24", "yuyv"])
def test_raw_frames_are_decoded(tmp_path, camera, name):
    luma = np.random.default_rng(0).integers(70, 180, (6, 8))
    (tmp_path / f"two_8x6.{name}").write_bytes(yuv_frame(name, luma, 100, 150) * 2)
    red, green, blue = luma + 1.402 * 22, luma + 0.344 * 28 - 0.714 * 22, luma - 1.772 * 28
    frames = raw_pixels(tmp_path, yuv="bt601-full")
    np.testing.assert_allclose(frames, [np.stack([red, green, blue], axis=-1)] * 2, atol=2)


@pytest.mark.parametrize("make", [onnx_model, tflite_model])
def test_one_frame_feeds_a_model_and_its_fixed_form(tmp_path, camera, make):
    fixed, _ = built(make(), "nhwc", normalize="imagenet", input_type="uint8", input_color="bgra")
    (tmp_path / "a.nv12").write_bytes(np.random.default_rng(0).bytes(32 * 20 * 3 // 2))
    settings = FrameSettings(frame_size="32x20", resize="letterbox", normalize="imagenet")
    data = load_data(load(fixed), tmp_path, settings, original=load(make()))
    (alone,) = load_data(load(make()), tmp_path, settings).feeds
    np.testing.assert_allclose(data.original_feeds[0]["x"], alone["x"], atol=1e-6)
    np.testing.assert_allclose(run(fixed, data.feeds[0]["x"]), run(make(), alone["x"]), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"crop": "3,1,8,6"}, lambda a: a[1:7, 3:11]),
        ({"crop": "3,1,8,6", "flip": "horizontal"}, lambda a: a[1:7, 3:11][:, ::-1]),
        ({"crop": "3,1,6,8", "rotate": 90}, lambda a: np.rot90(a[1:9, 3:9], -1)),
        ({"crop": "3,1,6,8", "rotate": 270, "flip": "vertical"}, lambda a: np.rot90(a[1:9, 3:9])[::-1]),
        ({"crop": "0,0,16,6", "resize": "crop"}, lambda a: a[:6, 4:12]),
        (
            {"crop": "0,0,8,2", "pad": 7},
            lambda a: np.pad(a[:2, :8], [(2, 2), (0, 0), (0, 0)], constant_values=7),
        ),
    ],
)
def test_geometry(tmp_path, camera, settings, expected):
    picture = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    camera.fromarray(picture).save(tmp_path / "a.PNG")
    np.testing.assert_array_equal(raw_pixels(tmp_path, **settings), [expected(picture)])


def test_tiles_cover_a_large_frame(tmp_path, camera):
    picture = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    quarters = [picture[y : y + 6, x : x + 8] for y in (0, 6) for x in (0, 8)]
    np.testing.assert_array_equal(raw_pixels(saved(tmp_path, picture), tile=0), quarters)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("a.nv12", {}, "give --frame-size"),
        ("a_8x6.yuv", {}, "give --frame-format"),
        ("a_8x8.nv12", {}, "has 72 bytes, but a 8x8 nv12 frame has 96"),
        ("a_8x6.nv12", {"crop": "4,0,8,6"}, "outside its 8x6"),
        ("a.png", {}, "not a readable image"),
        ("a.npy", {}, "not a NumPy file"),
        ("a.txt", {}, "found no images"),
        ("a_8x6.nv12", {"rotate": 45}, "--rotate 45"),
    ],
)
def test_bad_frames_are_named(tmp_path, camera, name, settings, message):
    (tmp_path / name).write_bytes(bytes(72))
    with pytest.raises(InputError, match=message):
        raw_pixels(tmp_path, **settings)


def test_a_picture_needs_a_fixed_size(tmp_path):
    model = onnx_model(shape="N,3,H,W")
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="--shape"):
        load_data(load(tmp_path / "m.onnx"), saved(tmp_path, pixels()))


GREYS = np.arange(48).reshape(6, 8) * 5


@pytest.mark.parametrize("deep", [(GREYS / 255).astype(np.float32), (GREYS * 257).astype(np.uint16)])
def test_a_deep_tiff_is_scaled_to_bytes(tmp_path, deep):
    Image.fromarray(deep).save(tmp_path / "a.tiff")
    np.testing.assert_array_equal(raw_pixels(tmp_path)[0][..., 1], GREYS)


@pytest.mark.parametrize(
    ("dtype", "cause"), [(np.int32, "do not say which value is white"), (np.float32, "run from 0 to 235")]
)
def test_a_tiff_with_no_known_white_is_refused(tmp_path, dtype, cause):
    Image.fromarray(GREYS.astype(dtype)).save(tmp_path / "a.tiff")
    with pytest.raises(InputError, match=f"a.tiff: .*{cause}"):
        raw_pixels(tmp_path)


def test_samples_in_which_nothing_varies_get_a_warning(tmp_path):
    Image.new("RGB", (8, 6), "red").save(tmp_path / "red.png")
    Image.fromarray(GREYS.astype(np.uint8)).save(tmp_path / "ramp.png")
    saved(tmp_path, np.zeros((1, 3, 6, 8)))
    (warning,) = load_data(load(onnx_model()), tmp_path, FrameSettings(normalize="raw")).warnings
    assert f"nothing varies within {tmp_path / 'red.png'}, {tmp_path / 'sample.npy'}, so" in warning


def test_the_plain_install_reads_and_resizes_pictures():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {"pillow", "edgefirst-image"} <= {each.partition(">")[0] for each in project["dependencies"]}
