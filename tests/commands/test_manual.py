from pathlib import Path

import graphfit
from graphfit.manual import fact_meanings, finding_pages, rule_pages
from graphfit.report.pages import generated_files
from tests.cli_support import cli

ROOT = Path(__file__).parents[2]


def test_the_generated_pages_are_current():
    """If not, run `python docs/generate.py`."""
    on_disk = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.glob("rules/*.md")}
    on_disk |= {
        name: (ROOT / name).read_text("utf-8") for name in ("docs/findings.md", "device_profiles/README.md")
    }
    assert on_disk == generated_files(rule_pages(), finding_pages(), fact_meanings())


def test_every_fact_is_described():
    assert not [name for group in fact_meanings().values() for name, text in group.items() if not text]


def test_explain_knows_findings_by_code_or_name_and_rules():
    assert cli("explain", "gf101").out.startswith("# GF101 cpu-island")
    assert cli("explain", "cpu-island", "--format", "json").json["code"] == "GF101"
    assert graphfit.explain("split-tail").flag == "--split-tail"
    unknown = cli("explain", "fold-konstants")
    assert (unknown.code, "did you mean 'fold-constants'" in unknown.err) == (2, True)


def test_targets_and_rules_list_the_same_from_python():
    listed = {target["name"]: target for target in cli("targets", "--format", "json").json["targets"]}
    assert (listed["qnn-htp"]["formats"], listed["qnn-htp"]["evidence"]) == (["onnx", "tflite"], "measured")
    assert listed["nnapi"]["evidence"] == "source"
    assert cli("rules", "--format", "json").json["rules"][0]["name"] == graphfit.rules().rules[0].name


def test_every_public_name_exists_and_every_command_has_help():
    assert all(callable(getattr(graphfit, name)) for name in graphfit.__all__)
    for name in filter(str.islower, graphfit.__all__):
        assert cli(name, "--help").out.startswith(f"Usage: graphfit {name}")
    assert cli("--version").out == f"graphfit {graphfit.__version__}\n"
