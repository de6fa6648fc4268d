"""Turn a decoder into the two static models that an accelerator needs, with one file of weights.

The output takes one token, and `NAME.prefill.onnx` takes `--prefill` of them. Both read a cache of LENGTH
places that fills from its end, a mask for the cache and the new tokens, and the tokens' positions. They
return only the new keys and values. The metadata entry `graphfit.decoder` describes this interface.
See [Decoders](../docs/guides/decoder.md).
"""

RULE = "static-cache"
FLAG = "--static-cache LENGTH"
FORMATS = ("onnx",)
DEFAULT_PREFILL = 32
