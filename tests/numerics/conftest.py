import pytest

from graphfit.runtimes import open_toolchain


@pytest.fixture(scope="package")
def cpu():
    with open_toolchain("ort-cpu", {"optimization": "off"}) as runtime:
        yield runtime


@pytest.fixture(scope="package")
def htp():
    pytest.importorskip("onnxruntime_qnn")
    with open_toolchain("ort-qnn", {"soc_model": "57", "htp_arch": "75"}) as runtime:
        yield runtime
