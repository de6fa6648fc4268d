"""The options of the commands that run a real toolchain."""

from typing import Annotated

import typer

DeviceUrl = Annotated[
    str | None,
    typer.Option("--device", metavar="URL", help="local (the default), ssh://user@host or adb://serial."),
]
Delegate = Annotated[
    str | None,
    typer.Option("--delegate", metavar="PATH", help="A TFLite delegate library, by its path on the device."),
]
ToolchainOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option", metavar="KEY=VALUE", help="An option of the provider or delegate. May be repeated."
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Allow no fallback to the CPU.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="How long one compile or one inference may take.")
]
