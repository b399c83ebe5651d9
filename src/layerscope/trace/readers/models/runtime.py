"""The model files' entry in the registry."""

import re

from layerscope.side_files import MODEL_SUFFIX, suffix_of
from layerscope.trace.runtime import Reader, Runtime, imported_on_call

# ONNX has no magic number. A model begins with its format's version, and then a name or the graph.
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_PTE_MAGIC = re.compile(rb"ET\d\d")

_read_tflite = imported_on_call("models.tflite", "read_tflite")
_read_onnx = imported_on_call("models.onnx", "read_onnx")
_read_pte = imported_on_call("models.pte", "read_pte")
read_kept = imported_on_call("models.kept", "decode_kept")


def _explain_unreadable(start: bytes) -> str | None:
    if start.startswith(b"version https://git-lfs"):
        return "it is only a Git LFS pointer; fetch the file itself with git lfs pull"
    if start[4:8] == b"ORTM":
        return "it is a model in ONNX Runtime's .ort format; give the .onnx file that it was made from"
    return None


RUNTIME = Runtime(
    "models",
    readers=[
        Reader("tflite", "a model file", lambda data: data[4:8] == b"TFL3", _read_tflite),
        Reader("pte", "a model file", lambda data: _PTE_MAGIC.match(data, 4), _read_pte),
        Reader("onnx", "a model file", _ONNX_START.match, _read_onnx),
        Reader("kept-model", "", lambda data: suffix_of(data[:1024]) == MODEL_SUFFIX, read_kept),
    ],
    explain_unreadable=_explain_unreadable,
)
