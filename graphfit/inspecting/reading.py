"""Tell what kind of evidence a file holds, and read it."""

import codecs
import re
import zlib
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError

from graphfit.errors import InputError, first_line
from graphfit.files import note_input
from graphfit.inspecting import readers, traces
from graphfit.inspecting.perfetto_trace import read_perfetto
from graphfit.inspecting.record import Evidence
from graphfit.runtimes.logs import plain

GZIP, GZIP_WINDOW = b"\x1f\x8b", 31
LARGEST = 2**30
#: No runtime prints longer lines that matter, and the patterns would be slow on them.
LONGEST_LINE = 2000
#: A Markdown fence or a comment, on a profile that was copied from a bug report.
PASTED_AROUND = re.compile(r"^(?:```|//|/\*|# ).*\n?", re.MULTILINE)
#: What logcat, Android Studio, journalctl and CI systems put before each line.
LINE_PREFIX = re.compile(
    r"^(?:(?:\d{4}-)?\d\d-\d\d [\d:.]+ +\d+[ -]+\d+(?:/\S+)? +[VDIWEF][ /][^:\n]{1,40}: "
    r"|(?:\d\d-\d\d [\d:.]+ )?[VDIWEF]/[^:\n]{1,40}: "
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z "
    r"|[A-Z][a-z]{2} [ \d]\d [\d:]{8} \S+ \S+\[\d+\]: )",
    re.MULTILINE,
)


def read_evidence(path: Path) -> Evidence:
    data = _contents(path)
    evidence = _binary_trace(data, path) if _is_binary(data) else _text(_decode(data), path)
    if evidence is None:
        hint = (
            "; this one lacks the placement, so record it with log_severity_level = 0"
            if b":onnxruntime:" in data
            else ""
        )
        kinds = f"{', '.join(readers.kinds())}, or a Perfetto trace"
        raise InputError(f"{path}: found no placement or times; graphfit reads {kinds}{hint}")
    return evidence


def _contents(path: Path) -> bytes:
    note_input(path)
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
        if data.startswith(GZIP):
            data = zlib.decompressobj(GZIP_WINDOW).decompress(data, LARGEST + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except zlib.error as error:
        raise InputError(f"{path}: a damaged gzip file") from error
    if not data.strip() or len(data) > LARGEST:
        raise InputError(
            f"{path}: {'is over 1 GiB; cut out the run that matters' if data.strip() else 'is empty'}"
        )
    return data


def _is_binary(data: bytes) -> bool:
    """A trace opens with its first packet's tag, which is also a line feed; its later tags are no text."""
    return data.startswith(b"\n") and bool(re.search(rb"[\x00-\x08\x0e-\x1a]", data[:512]))


def _decode(data: bytes) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A log is not refused for one bad byte: native code prints what it likes, on Windows with NULs between.
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").replace("\0", "")
    return re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _binary_trace(data: bytes, path: Path) -> Evidence | None:
    try:
        slices, log = read_perfetto(data)
    except (DecodeError, zlib.error) as error:
        if evidence := _log(_decode(data)):
            return evidence
        raise InputError(f"{path}: not a whole Perfetto trace; it is cut short or damaged") from error
    timed, logged = traces.read_slices(slices, "Perfetto trace"), _log(log)
    if logged and (timed is None or timed.partitions is None):
        return replace(logged, kind="Perfetto trace", timers=timed.timers if timed else [])
    return timed


def _text(text: str, path: Path) -> Evidence | None:
    text = PASTED_AROUND.sub("", text)
    if not re.match(r'\s*(?:\[\s*[{\]]|\{\s*["}])', text):
        return _log(text)
    try:
        return traces.read_slices(traces.json_slices(text), "trace")
    except (ValueError, RecursionError) as error:
        if evidence := _log(text):
            return evidence
        raise InputError(f"{path}: not valid JSON: {first_line(error)}") from error


def _log(text: str) -> Evidence | None:
    short = "\n".join(line[:LONGEST_LINE].rstrip() for line in plain(text).split("\n") if line.strip())
    return readers.read_log(LINE_PREFIX.sub("", short) + "\n")
