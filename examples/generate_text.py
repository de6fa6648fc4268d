"""Generate text with the models that `graphfit fix --static-cache` writes.

    python generate_text.py npu/model.onnx "The capital of France is" --tokenizer tokenizer.json

Without --tokenizer, the prompt and the result are token ids. It needs numpy and onnxruntime, and for
text the `tokenizers` package. The models run on the CPU; `open_session` is the place for your provider.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int32)": np.int32}


def open_session(path: Path) -> ort.InferenceSession:
    return ort.InferenceSession(path, providers=["CPUExecutionProvider"])


class Decoder:
    """Both models read the same cache, which fills from its end."""

    def __init__(self, path: Path) -> None:
        prefill = path.with_name(f"{path.stem}.prefill{path.suffix}")
        self.decode = open_session(path)
        self.prefill = open_session(prefill) if prefill.exists() else self.decode
        # The cache is kept here. An encoder's output goes here too, before the first step.
        self.held: dict[str, Any] = {
            value.name: np.zeros(value.shape, TYPES.get(value.type, np.int64))
            for value in (*self.prefill.get_inputs(), *self.decode.get_inputs())
        }
        self.length = 0

    def read(self, tokens: Sequence[int]) -> Any:
        """Add tokens to the sequence, and give the logits of the next one."""
        while True:
            # The prefill model of a merged export reads no cache, and so can take only the first step.
            may_prefill = self.length == 0 or (len(tokens) > 1 and _reads_cache(self.prefill))
            session = self.prefill if may_prefill else self.decode
            count = _interface(session)["tokens_per_step"]
            logits, tokens = self._step(session, tokens[:count]), tokens[count:]
            if not tokens:
                return logits

    def _step(self, session: ort.InferenceSession, tokens: Sequence[int]) -> Any:
        names, real = _interface(session), len(tokens)
        room, count = names["cache_length"] * _reads_cache(session), names["tokens_per_step"]
        if self.length > names["cache_length"]:
            raise SystemExit(f"the cache of {names['cache_length']} tokens is full")
        places = np.minimum(np.arange(count), real - 1)  # A short step repeats its last token.
        feed = self.held | {
            names["tokens"]: [np.take(tokens, places)],
            names["position"]: [self.length + places],
            names["mask"]: [np.arange(room + count) >= room - self.length],
        }
        inputs = {v.name: np.asarray(feed[v.name], self.held[v.name].dtype) for v in session.get_inputs()}
        outputs = dict(zip((v.name for v in session.get_outputs()), session.run(None, inputs), strict=True))
        for entry in names["cache"]:
            past, new, axis = entry["past"], outputs[entry["present"]], entry["axis"]
            if axis is None:  # An encoder's keys, made once.
                self.held[past] = new
            else:
                cache = np.moveaxis(self.held[past], axis, 0)
                cache[:-real] = cache[real:]
                cache[-real:] = np.moveaxis(new, axis, 0)[:real]
        self.length += real
        return outputs[names["logits"]][0, real - 1]


def _interface(session: ort.InferenceSession) -> Any:
    return json.loads(session.get_modelmeta().custom_metadata_map["graphfit.decoder"])


def _reads_cache(session: ort.InferenceSession) -> bool:
    pasts = {entry["past"] for entry in _interface(session)["cache"]}
    return any(value.name in pasts for value in session.get_inputs())


def generate(decoder: Decoder, prompt: Sequence[int], count: int) -> list[int]:
    tokens = [int(decoder.read(prompt).argmax())]
    while len(tokens) < count:
        tokens.append(int(decoder.read(tokens[-1:]).argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", help="a tokenizer.json")
    parser.add_argument("--count", type=int, default=32, help="how many tokens to generate")
    args = parser.parse_args()
    decoder = Decoder(args.model)
    if args.tokenizer is None:
        print(*generate(decoder, [int(word) for word in args.prompt.split(",")], args.count), sep=",")
        return
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(args.tokenizer)
    print(args.prompt + tokenizer.decode(generate(decoder, tokenizer.encode(args.prompt).ids, args.count)))


if __name__ == "__main__":
    main()
