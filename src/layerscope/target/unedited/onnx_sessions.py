"""Profiles the ONNX Runtime sessions of an unedited program.

Each run is sent at once, as an inference without layers. ONNX Runtime gives its nodes' times only when its
profile ends. That profile is then sent whole, and `record` puts it in the place of those inferences.
"""

from __future__ import annotations

import os
import resource
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import wraps
from time import monotonic_ns, time_ns
from typing import Any

import onnxruntime

from layerscope.target.unedited import program
from layerscope.wire.sent_profiles import WITHOUT_LAYERS, ProfileHeader, profile_packets

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
# ONNX Runtime keeps every event in memory until its profile ends.
MEMORY_LIMIT = min(1 << 30, os.sysconf("SC_PHYS_PAGES") * _PAGE_SIZE // 8)
# Each profile holds two files open. Together they take at most a quarter of those that the program may have.
_FILES_FOR_EACH_PROFILE = 8
_RUN_METHODS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector", "run_async")
_profiles: dict[int, SessionProfile] = {}  # by the id of the session
_name_counts: Counter[str] = Counter()
_lock = threading.RLock()


class SessionProfile:
    """ONNX Runtime writes the profile into a file in memory, so that nothing is left on any disk."""

    def __init__(self) -> None:
        self._fd = os.memfd_create("layerscope-profile")
        self._native: Any = None  # the compiled half of the session, until the profile ends
        self._title = self._name = ""
        self._origin_ns = 0
        self._switches_ns: list[int] = []
        self._most_memory = 0
        self._growth: int | None = None  # of `_most_memory` during runs, but for the first

    @contextmanager
    def switched_on(self, options: Any) -> Iterator[None]:
        """The program may use its options again, so they are changed only while the session is made."""
        prefix = options.profile_file_prefix
        # ONNX Runtime adds the date to the prefix, but the system reads a file's name only up to a NUL.
        options.enable_profiling, options.profile_file_prefix = True, f"/proc/self/fd/{self._fd}\0"
        try:
            yield
        except BaseException:
            os.close(self._fd)
            raise
        finally:
            options.enable_profiling, options.profile_file_prefix = False, prefix

    def begin(self, session: Any) -> None:
        self._native = session._sess
        if session._model_path:
            self._title = os.path.basename(os.fsdecode(session._model_path))
            program.name_model(session._model_path)
        else:
            self._title = session.get_modelmeta().graph_name or "model"
        session._profiling_start_time_ns = 0  # as the program would see it without us
        self._origin_ns = self._native.get_profiling_start_time_ns - (time_ns() - monotonic_ns())

    def run(self, call: Callable[[], Any], is_timed: bool) -> Any:
        profiler, start_ns = program.profiler(), monotonic_ns()
        self._note_memory()
        program.close_on_sigterm()
        if not self._name:
            _name_counts[self._title] += 1
            number = _name_counts[self._title]
            self._name = self._title if number == 1 else f"{self._title} ({number})"
        if (self._growth or 0) > MEMORY_LIMIT:
            self.end()
        name = self._name if self._native else self._name + WITHOUT_LAYERS
        try:
            with profiler.inference(name) if is_timed else nullcontext():
                was_recording = len(self._switches_ns) % 2 == 1
                if profiler.is_recording != was_recording and self._native:
                    self._switches_ns.append(start_ns)
                return call()
        finally:
            rise = self._note_memory()
            self._growth = 0 if self._growth is None else self._growth + rise

    def _note_memory(self) -> int:
        """Returns the rise of the highest figure. The system's own peak may be from loading the model."""
        before = self._most_memory
        if self._native:
            self._most_memory = max(before, _resident_memory())
        return self._most_memory - before

    def end(self) -> None:
        with _lock:
            native, self._native = self._native, None
            if native is None:
                return
            with suppress(Exception), open(self._fd, "rb") as file:
                native.end_profiling()
                if self._switches_ns:
                    header = ProfileHeader(
                        self._name, onnxruntime.__version__, self._origin_ns, self._switches_ns
                    )
                    for packet in profile_packets(header, file):
                        program.profiler().send(packet)

    def separate_from_parent(self) -> None:
        """A forked child shares the open file with its parent, so both of its copies get a new one."""
        self._switches_ns = []
        if self._native is None:
            return
        shared, own = os.fstat(self._fd), os.memfd_create("layerscope-profile")
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if os.path.samestat(os.fstat(fd), shared):
                    reopened = os.open(f"/proc/self/fd/{own}", os.O_RDWR)
                    os.dup2(reopened, fd, inheritable=False)
                    os.close(reopened)
        os.close(own)


def attach() -> None:
    sessions = onnxruntime.InferenceSession
    # The session is made there, at first and again when its providers change.
    sessions._create_inference_session = _profiling_creation(sessions._create_inference_session)
    sessions.end_profiling = _hiding_our_profile(sessions.end_profiling)
    for name in _RUN_METHODS:
        if hasattr(sessions, name):
            setattr(sessions, name, _timing(getattr(sessions, name)))
    program.before_close.append(_end_all)
    os.register_at_fork(after_in_child=_separate_from_parent)


def _profiling_creation(create: Callable[..., None]) -> Callable[..., None]:
    @wraps(create)
    def wrapper(session: Any, *args: Any, **kwargs: Any) -> None:
        _end(id(session))
        options = session._sess_options = session._sess_options or onnxruntime.SessionOptions()
        with _lock:  # threads can share the options
            profile = _new_profile(options)
            if profile is None:
                return create(session, *args, **kwargs)
            with profile.switched_on(options):
                create(session, *args, **kwargs)
        copy = session.get_session_options()
        copy.enable_profiling, copy.profile_file_prefix = False, options.profile_file_prefix
        profile.begin(session)
        _profiles[id(session)] = profile
        weakref.finalize(session, _end, id(session)).atexit = False
        program.close_on_sigterm()

    return wrapper


def _new_profile(options: Any) -> SessionProfile | None:
    """Returns None, and says why, for a session that is left alone."""
    if program.profiles_itself() or not isinstance(options, onnxruntime.SessionOptions):
        return None
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if options.enable_profiling:
        reason = "the program profiles a session itself"
    elif 0 <= most_files <= _FILES_FOR_EACH_PROFILE * len(_profiles):
        reason = f"a session would be one more than the {len(_profiles)} that the limit on open files allows"
    else:
        try:
            return SessionProfile()
        except OSError as error:
            reason = f"no file for the profile of a session can be made ({error.strerror})"
    print(f"layerscope: {reason}, so it is not recorded", file=sys.stderr)
    return None


def _timing(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def wrapper(session: Any, *args: Any, **kwargs: Any) -> Any:
        if program.profiles_itself():
            _end(id(session))
        profile = _profiles.get(id(session))
        if profile is None:
            return run(session, *args, **kwargs)
        return profile.run(lambda: run(session, *args, **kwargs), is_timed=run.__name__ != "run_async")

    return wrapper


def _hiding_our_profile(end_profiling: Callable[[Any], str]) -> Callable[[Any], str]:
    return wraps(end_profiling)(lambda session: "" if id(session) in _profiles else end_profiling(session))


def _end(session_id: int) -> None:
    if profile := _profiles.pop(session_id, None):
        profile.end()


def _end_all() -> None:
    for session_id in list(_profiles):
        _end(session_id)


def _separate_from_parent() -> None:
    global _lock
    _lock = threading.RLock()
    for profile in _profiles.values():
        profile.separate_from_parent()


def _resident_memory() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE_SIZE
    except OSError:
        return 0
