"""Stands in for rknn-toolkit-lite2 2.5.0: the methods, statuses and messages of its rknnlite/api/rknn_lite.py
and of its compiled runtime.

It takes the chip and the normalisation from the real .rknn file. It cannot run that file, so it computes the
ONNX model that $STAND_IN_BOARD/board.json names, and rounds to float16.
"""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnxruntime

FOLDER = Path(os.environ["STAND_IN_BOARD"])


class RKNNLite:
    NPU_CORE_AUTO, NPU_CORE_0, NPU_CORE_1, NPU_CORE_2 = 0, 1, 2, 4
    NPU_CORE_0_1, NPU_CORE_0_1_2, NPU_CORE_ALL = 3, 7, 0xFFFF

    def __init__(self, verbose=False, verbose_file=None):
        self.board, self.data, self.session = json.loads((FOLDER / "board.json").read_text()), None, None

    def load_rknn(self, path):
        if not os.path.exists(path):
            print(f"E Invalid RKNN model path: {path}")
            return -1
        self.data = Path(path).read_bytes()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=NPU_CORE_AUTO):
        chip = (
            re.search(rb'"target_platform":\["(\w+)"', self.data) if self.data.startswith(b"RKNN") else None
        )
        if not self.board["driver"]:
            cause = "failed to open rknpu module, need to insmod rknpu dirver!"
        elif chip is None:
            cause = "parseRKNN: invalid RKNN_MAGIC!"
        elif chip[1].decode().upper() != self.board["chip"]:
            built, present = chip[1].decode().upper(), self.board["chip"]
            cause = f"This rknn model is for {built}, but current platform is {present}"
        else:
            (FOLDER / "core mask").write_text(str(core_mask))
            self.session = onnxruntime.InferenceSession(self.board["model"])
            return 0
        print(f"E RKNN: [01:02:03.456] {cause}\nE Catch exception when init runtime!")
        return -1

    def _stored(self, key):
        return np.array(json.loads(re.search(rf"'{key}': (\[.*?\])".encode(), self.data)[1]), np.float32)

    def inference(
        self, inputs, data_type=None, data_format=None, inputs_pass_through=None, get_frame_id=False
    ):
        """A 4-D input is NHWC unless `data_format` says otherwise. Only its size in bytes is checked."""
        (given,), (wanted,) = inputs, self.session.get_inputs()
        if data_format == ["nchw"]:
            given = given.transpose(0, 2, 3, 1)
        batch, channels, height, width = wanted.shape
        pixels = given.reshape(batch, height, width, channels).astype(np.float32)
        values = ((pixels - self._stored("mean")) / self._stored("std")).transpose(0, 3, 1, 2)
        outputs = self.session.run(None, {wanted.name: np.ascontiguousarray(values)})
        return [each.astype(np.float16).astype(np.float32) * self.board["gain"] for each in outputs]

    def get_sdk_version(self):
        rule, library = "=" * 46, f"{self.board['library']} (429f97ae6b@2025-04-09T09:09:27)"
        return f"{rule}\nRKNN VERSION:\n  API: {library}\n  DRV: {self.board['driver']}\n{rule}\n"

    def release(self):
        self.session = None
