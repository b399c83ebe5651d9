"""Where the two ends of the pipe meet."""

import os

from layerscope.errors import InputError

DEFAULT_SOCKET = "gatord_namespace"
_SUN_PATH_SIZE = 108


def socket_address(name: str) -> bytes:
    """Arm NN pads the abstract name to the whole of `sun_path`, and the unpadded name is another socket."""
    raw = os.fsencode(name)
    if not 0 < len(raw) < _SUN_PATH_SIZE or b"\0" in raw:
        raise InputError(f"a socket name has 1 to {_SUN_PATH_SIZE - 1} bytes and no NUL")
    return (b"\0" + raw).ljust(_SUN_PATH_SIZE, b"\0")
