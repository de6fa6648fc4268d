"""The built-in rules: every `Rule` in a module below this package. A leading underscore marks shared code."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """Once imported, this package has the name of the function `graphfit.rules`, so it answers for it."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        from graphfit.commands.rules import rules

        return rules(*arguments, **keywords)


sys.modules[__name__].__class__ = _CallablePackage
