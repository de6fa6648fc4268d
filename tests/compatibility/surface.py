"""All that a program or a stored file can rely on, as lists of names.

At a release, `python -m tests.compatibility.surface > tests/compatibility/COMMIT/surface.json` records it.
"""

import dataclasses
import inspect
import json
import tempfile
from pathlib import Path

import typer

import graphfit
import graphfit.rewrite
from graphfit.cli.app import make_app
from graphfit.graph import Node, Tensor
from graphfit.manual import finding_pages
from graphfit.profiles.facts import computed_facts
from graphfit.profiles.loader import profile_folder
from graphfit.simulate.checks import CHECKS
from graphfit.simulate.lowerings import LOWERINGS
from graphfit.simulate.policies import POLICIES
from tests.cli_support import sandwich, saved, toy_target


def parameters(function):
    """A positional one with its place, since a caller may rely on that."""
    listed = inspect.signature(function).parameters.values()
    names = [f"{place}:{each.name}" for place, each in enumerate(listed) if each.kind < each.KEYWORD_ONLY]
    optional = [f"{each.name}?" for each in listed if each.default is not each.empty]
    return [*names, *(each.name for each in listed), *optional]


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in [*fields, *dir(kind)] if not name.startswith("_")]


def keys(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            # These tables are keyed by packages and by what the system tells.
            yield from () if key in ("versions", "system") else keys(inner, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def results(folder):
    model, target, fixed = saved(sandwich(), folder / "m.onnx"), toy_target(folder), folder / "fixed.onnx"
    log = folder / "run.log"
    log.write_text("CPU operators = 1 (10.0%)\nNPU operators = 9 (90.0%)\n")
    return {
        "lint": graphfit.lint(model, target),
        "fix": graphfit.fix(model, target, output=fixed),
        "diff": graphfit.diff(model, fixed, target),
        "validate": graphfit.validate(model, fixed, "cpu"),
        "inspect": graphfit.inspect(log),
        "targets": graphfit.targets(),
        "rules": graphfit.rules(),
        "explain": graphfit.explain("GF101"),
    }


def surface():
    found = {}
    for module in (graphfit, graphfit.rewrite):
        found[module.__name__] = module.__all__
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) or name in ("FrameSettings", "Preprocessing", "Replace", "Skip"):
                found[f"{name}()"] = parameters(value)
    found |= {kind.__name__: members(kind) for kind in (Node, Tensor, graphfit.rewrite.Builder)}
    for name, command in typer.main.get_command(make_app([])).commands.items():
        found[f"graphfit {name}"] = [flag for each in command.params for flag in each.opts if "-" in flag[0]]
    with tempfile.TemporaryDirectory() as folder:
        for name, result in results(Path(folder)).items():
            data = result.to_dict()
            found[f"{name} JSON"] = keys(data)
            found[f"{name} result"] = [key for key in data if hasattr(result, key)]
    found["findings"] = [f"{page.code} {page.name}" for page in finding_pages()]
    # What a profile that the release's probe wrote, or a copy of one that it shipped, can name.
    found["profiles"] = [f"{path.parent.name}/{path.stem}" for path in profile_folder().glob("*/*.toml")]
    found["facts"] = computed_facts()
    found |= {"lowerings": LOWERINGS.entries(), "policies": POLICIES.entries(), "checks": CHECKS.entries()}
    found["rules"] = [page.name for page in graphfit.rules().rules if page.flag in (None, "--approximate")]
    return {group: sorted(set(names)) for group, names in found.items()}


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in surface().items()) + "\n}")
