"""Where a toolchain runs: this machine, a board over ssh, or an Android device."""

import re
import shlex
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from graphfit.errors import InputError

USAGE = "local, ssh://[user@]host[:port][?python=PATH&config=FILE] or adb://[serial]"
# A board that loses power closes no connection; these notice within 20 s.
SSH_OPTIONS = ("ServerAliveInterval=5", "ServerAliveCountMax=3", "ConnectTimeout=20")


@dataclass(frozen=True)
class Device:
    kind: Literal["local", "ssh", "adb"] = "local"
    host: str = ""
    user: str | None = None
    port: int | None = None
    python: str = "python3"
    config: str | None = None

    def __str__(self) -> str:
        if self.kind == "local":
            return "local"
        user = f"{self.user}@" if self.user else ""
        return f"{self.kind}://{user}{self.host}" + (f":{self.port}" if self.port else "")

    def ssh_command(self, words: list[str]) -> list[str]:
        """Run `words` on the board. Its shell sees them quoted."""
        command = ["ssh", "-T", *(f"-o{option}" for option in SSH_OPTIONS)]
        for flag, value in (("-F", self.config), ("-l", self.user), ("-p", self.port)):
            if value:
                command += [flag, str(value)]
        return [*command, "--", self.host, shlex.join(words)]


LOCAL = Device()


def parse_device(url: str | Device | None) -> Device:
    if isinstance(url, Device):
        return url
    if url is None or url.strip().casefold() in ("local", "local://"):
        return LOCAL
    if adb := re.fullmatch(r"adb(?:://([\w.:\[\]][\w.:\[\]-]*)?/?)?", url.strip(), re.IGNORECASE):
        return Device("adb", adb[1] or "")
    try:
        parts = urlsplit(url.strip())
        port, query = parts.port, dict(parse_qsl(parts.query, strict_parsing=bool(parts.query)))
    except ValueError as error:
        raise InputError(f"--device {url}: {error}; use {USAGE}") from error
    if parts.password is not None:
        raise InputError("--device: a password cannot be part of the address; use an ssh key")
    # Not `hostname`, which is lower-cased: an alias in the ssh config is matched as written.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    well_formed = re.fullmatch(r"[\w:][\w.:%-]*", host) and parts.path in ("", "/")
    if parts.scheme != "ssh" or not well_formed or set(query) - {"python", "config"}:
        raise InputError(f"--device {url}: use {USAGE}")
    user = unquote(parts.username) if parts.username else None
    return Device("ssh", host, user, port, query.get("python", "python3"), query.get("config"))
