"""Tell a file's format from its first bytes, so that a wrong file gets a useful message."""

from graphfit.errors import InputError

EXPORT = "export the model as ONNX or TFLite"
LFS_POINTER = b"version https://git-lfs"
SIGNATURES = {
    LFS_POINTER: "a Git LFS pointer, not the model itself; run `git lfs pull`",
    b"PK\x03\x04": f"a zip archive (as PyTorch and Keras files are); unpack it, or {EXPORT}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": f"an HDF5 (Keras) file; {EXPORT}",
    b"\x80\x02": f"a Python pickle; {EXPORT}",
    b"\x80\x04": f"a Python pickle; {EXPORT}",
    b"GGUF": f"a GGUF file; {EXPORT}",
    b"RKNN": "a compiled RKNN model; use the ONNX model that it was built from",
    b"\x89PNG": "a PNG image, not a model",
    b"\xff\xd8\xff": "a JPEG image, not a model",
    b"\x93NUMPY": "a NumPy array, not a model",
}


def is_tflite(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def is_lfs_pointer(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").startswith(LFS_POINTER)


def refuse_other_formats(head: bytes, name: str) -> None:
    if cause := _other_format(head):
        raise InputError(f"{name}: the file is {cause}")
    if name.lower().endswith(".tflite") and not head.startswith(b"\x08"):
        raise InputError(f"{name}: not a TFLite model: it lacks the TFL3 identifier")


def _other_format(head: bytes) -> str | None:
    if not head:
        return "empty"
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's own format; use the ONNX model that it was built from"
    if head[8:10] == b'{"' and not any(head[4:8]):
        return f"a safetensors file, which has weights but no graph; {EXPORT}"
    for signature, cause in SIGNATURES.items():
        if head.removeprefix(b"\xef\xbb\xbf").startswith(signature):
            return cause
    if all(byte >= 0x20 or byte in b"\t\r\n" for byte in head):
        return "text, not an ONNX or TFLite model"
    return None
