"""The timed camera loop: acquire, preprocess, infer, postprocess, with every buffer made beforehand."""

from __future__ import annotations

import queue
import threading
from importlib import import_module
from time import perf_counter
from typing import Any, Callable  # noqa: UP035

import numpy as np

from .base import Session, aligned_copy

#: Finished frames are handed over this often, so that a lost connection loses next to nothing.
REPORT_INTERVAL_S = 0.5


class Resizer:
    """Colour conversion, crop, rotation and resize by edgefirst-image, on a 2-D engine if there is one."""

    def __init__(self, plan: dict[str, Any]) -> None:
        hal = import_module("edgefirst.image")
        self.processor = hal.ImageProcessor()
        pixel_format = getattr(hal.PixelFormat, plan["format"].title())
        self.source = self.processor.create_image(*plan["frame_size"], pixel_format)
        self.result = self.processor.create_image(*plan["size"], hal.PixelFormat.Rgb)
        self.options = hal.ConvertOptions(
            rotation=hal.Rotation.degrees_clockwise(plan["rotate"]),
            flip=getattr(hal.Flip, plan["flip"].title()) if plan["flip"] else None,
            source=hal.Region(*plan["crop"]) if plan["crop"] else None,
            interpolation=plan["interpolation"],
        )
        if plan["pad"]:
            self.options = self.options.letterbox((*plan["pad"], 255))
        self.pixels = np.empty((plan["size"][1], plan["size"][0], 3), np.uint8)

    def acquire(self, frame: Any) -> None:
        self.source.from_numpy(frame.reshape(self.source.shape))

    def convert(self) -> Any:
        self.processor.convert(self.source, self.result, options=self.options)
        with self.result.map() as mapped:
            np.copyto(self.pixels, mapped.numpy())
        return self.pixels


class Source:
    """Stands in for the camera: a ring of frames in memory."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.feeds, self.image = plan["feeds"], plan["image"]
        self.position = 0
        self.resizer = Resizer(self.image["resize"]) if self.image and self.image["resize"] else None
        self.frames = (
            [{self.image["input"]: frame} for frame in self.image["frames"]] if self.image else self.feeds
        )
        self.captured = {name: np.array(value) for name, value in self.frames[0].items()}

    def acquire(self) -> None:
        frame = self.frames[self.position % len(self.frames)]
        self.position += 1
        for name, value in frame.items():
            if self.resizer:
                self.resizer.acquire(value)
            else:
                np.copyto(self.captured[name], value)

    def preprocess(self, inputs: dict[str, Any]) -> None:
        if not self.image:
            for name, value in self.captured.items():
                np.copyto(inputs[name], value)
            return
        pixels = self.resizer.convert() if self.resizer else self.captured[self.image["input"]]
        target = inputs[self.image["input"]]
        if self.image["tables"] is None:
            np.copyto(target, pixels)
            return
        # A table for each channel holds the normalisation and the quantisation at once.
        for channel, (source, table) in enumerate(self.image["tables"]):
            plane = target[..., channel, :, :] if self.image["layout"] == "nchw" else target[..., channel]
            if plane.size == pixels.size // 3:
                table.take(pixels[..., source], out=plane.reshape(pixels.shape[:2]), mode="clip")
            else:
                plane[...] = table[pixels[..., source]]


def postprocess(outputs: list[Any]) -> None:
    """The least that any application does: read every output, and find its largest value."""
    for output in outputs:
        if isinstance(output, np.ndarray) and output.size and output.dtype.kind in "biuf":
            output.argmax()


class Loop:
    def __init__(self, session: Session, plan: dict[str, Any]) -> None:
        self.source, self.pipelined = Source(plan), plan["pipelined"]
        self.slots: list[tuple[dict[str, Any], Callable[[], Any]]] = []
        for _ in range(2 if self.pipelined else 1):
            inputs = {name: aligned_copy(value) for name, value in plan["feeds"][0].items()}
            self.slots.append((inputs, session.bind(inputs)))

    def measure(self, count: int, seconds: float, emit: Callable[[Any], None]) -> None:
        """Emit rows of six clock readings: start, acquired, prepared, inference started, inferred, done."""
        prepared = self._ahead() if self.pipelined else self._in_turn()
        rows: list[list[float]] = []
        begun = reported = perf_counter()
        try:
            for _ in range(count):
                run, row = next(prepared)
                started = perf_counter()
                outputs = run()
                inferred = perf_counter()
                postprocess(outputs)
                done = perf_counter()
                rows.append([*row, started, inferred, done])
                if done - begun >= seconds:
                    break
                if done - reported >= REPORT_INTERVAL_S:
                    emit(np.array(rows))
                    rows, reported = [], perf_counter()
        finally:
            prepared.close()
            if rows:
                emit(np.array(rows))

    def _prepare(self, inputs: dict[str, Any]) -> list[float]:
        start = perf_counter()
        self.source.acquire()
        acquired = perf_counter()
        self.source.preprocess(inputs)
        return [start, acquired, perf_counter()]

    def _in_turn(self) -> Any:
        inputs, run = self.slots[0]
        while True:
            yield run, self._prepare(inputs)

    def _ahead(self) -> Any:
        """A second thread fills one set of inputs while the other is being inferred on."""
        free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        ready: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def produce() -> None:
            try:
                for slot in iter(free.get, None):
                    ready.put((slot, self._prepare(slot[0])))
            except Exception as error:
                ready.put((None, error))

        for slot in self.slots:
            free.put(slot)
        producer = threading.Thread(target=produce, daemon=True)
        producer.start()
        try:
            while True:
                slot, row = ready.get()
                if slot is None:
                    raise row
                yield slot[1], row
                free.put(slot)
        finally:
            free.put(None)
            producer.join()
