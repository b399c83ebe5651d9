"""Runs at the start of every Python under `layerscope record`, and waits for the import of a runtime.

Any version of Python must be able to parse this file, so it has no annotations or f-strings.
"""

import os
import sys

_ARCHIVE = os.path.dirname(__file__)
# Our copy has another name, so that it never mixes with a layerscope that the program has.
_PACKAGE = "_layerscope"
_RUNTIMES = {"torch": "torch_models", "onnxruntime": "onnx_sessions"}


class RuntimeImportWatcher:
    def find_spec(self, name, path=None, target=None):
        if name not in _RUNTIMES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "get_source"):
                    _attach_after_loading(spec.loader, name)
                return spec
        return None


def _attach_after_loading(loader, name):
    load = loader.exec_module

    def exec_module(module):
        vars(loader).pop("exec_module", None)
        load(module)
        _attach(name)

    loader.exec_module = exec_module


def _attach(name):
    if "layerscope" in sys.modules:
        return
    try:
        from importlib import import_module, machinery, util

        if _PACKAGE not in sys.modules:
            spec = machinery.PathFinder.find_spec(_PACKAGE, [_ARCHIVE])
            sys.modules[_PACKAGE] = util.module_from_spec(spec)
            exec(spec.loader.get_code(_PACKAGE), vars(sys.modules[_PACKAGE]))
        import_module(_PACKAGE + ".target.unedited." + _RUNTIMES[name]).attach()
    except Exception as error:
        sys.stderr.write("layerscope: cannot profile " + name + " in this program: " + repr(error) + "\n")


def _run_the_next_sitecustomize():
    """The user's own takes our place in `sys.modules`, and Python reports its errors as usual."""
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [folder for folder in sys.path if folder != _ARCHIVE]
if sys.version_info >= (3, 8):  # noqa: UP036
    sys.meta_path.insert(0, RuntimeImportWatcher())
    # A .pth file can have imported one already.
    for _name in set(_RUNTIMES).intersection(sys.modules):
        _attach(_name)
_run_the_next_sitecustomize()
