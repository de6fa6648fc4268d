"""Write net.textproto again: `python export.py` in this folder, with PyTorch installed."""

import sysconfig
from pathlib import Path

import onnx
import torch
from net import Net

torch.manual_seed(0)
model = torch.onnx.export(Net().eval(), (torch.ones(1, 2, 4, 4),), dynamo=True).model_proto
stored = Path("net.textproto")
onnx.save(model, stored)
# The paths of a made-up machine stand for those of this one.
text = stored.read_text().replace(sysconfig.get_path("purelib"), "/opt/venv/lib/site-packages")
stored.write_text(text.replace(str(Path.cwd()), "/builds/project/src"))
