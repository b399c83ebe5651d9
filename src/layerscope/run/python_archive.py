"""Packs the code that profiles an unedited Python program. It comes first on that program's PYTHONPATH."""

import io
import os
import re
import zipfile

from layerscope import __version__
from layerscope.host.plan import Plan
from layerscope.host.remote import board_files
from layerscope.wire.sent_profiles import SOCKET_VARIABLE, TIMELINE_VARIABLE

_PARTS = ("target", "wire", "errors.py", "machine.py", "text.py")
_OWN_IMPORT = re.compile(rb"^( *from )(?=layerscope\b)", re.MULTILINE)


def with_python_archive(plan: Plan) -> Plan:
    """The package is called `_layerscope` there, so that it never mixes with one that the program has."""
    files = board_files(_PARTS)
    files["layerscope/__init__.py"] = f"__version__ = {__version__!r}\n".encode()
    content = io.BytesIO()
    # A daemon keeps the archive's path in /proc after we have ended. Whichever process gets our pid then
    # cannot have a folder of this name there, and so cannot give it code.
    folder = os.urandom(16).hex()
    with zipfile.ZipFile(content, "w") as archive:
        start = files.pop("layerscope/target/unedited/sitecustomize.py")
        archive.writestr(f"{folder}/sitecustomize.py", start)
        for name, source in files.items():
            archive.writestr(f"{folder}/_{name}", _OWN_IMPORT.sub(rb"\1_", source))
    timeline = "on" if plan.timeline else "off"
    environment = (*plan.environment, (SOCKET_VARIABLE, plan.socket), (TIMELINE_VARIABLE, timeline))
    return plan._replace(python_archive=content.getvalue(), python_folder=folder, environment=environment)
