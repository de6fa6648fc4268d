"""The HTML report, in a real browser."""

import shutil

import pytest

from tests.cli_support import cli, sandwich, saved, toy_target
from tests.support import parse

HOSTILE = '<img src=x onerror="window.hit=1"></script><script>window.hit=1</script>'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def show(browser, tmp_path):
    def open_report(command, model, *more):
        run = cli(
            command, saved(model, tmp_path / "m.onnx"), "-t", toy_target(tmp_path), "--format", "html", *more
        )
        (tmp_path / "report.html").write_text(run.out, "utf-8")
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert requests == [page.url]
        return page

    return open_report


def test_a_click_gives_the_reason_and_cure_and_names_stay_text(show):
    model = sandwich()
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = HOSTILE
    page = show("lint", model)
    page.locator(".box:has(.island)").click()
    panel = page.inner_text("#panel")
    assert "toy does not take Softsign" in panel
    assert "decompose-softsign" in panel
    assert HOSTILE in panel
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]


def test_5000_nodes_fit_one_screen_and_crossings_are_sized_by_bytes(show):
    chain = " ".join(f"t{i + 1} = {'Sin' if i == 2500 else 'Relu'}(t{i})" for i in range(5000))
    text = f"""(float[1000,1000] t0) => (float[1,1000] y) {{ {chain}
        row = Slice(t5000, zero, one) wave = Sin(row) y = Relu(wave) }}"""
    page = show("lint", parse(text, {"zero": [0], "one": [1]}))
    assert page.locator(".box").count() == 7
    assert page.locator(".graph").bounding_box()["height"] < 700
    widths = [float(path.get_attribute("stroke-width")) for path in page.locator(".crossing path").all()]
    assert widths[0] == widths[1] > 3 * widths[2]


def test_fix_shows_before_and_after(show):
    page = show("fix", sandwich(), "--dry-run")
    assert [section.locator(".box .island").count() for section in page.locator("section").all()] == [1, 0]
