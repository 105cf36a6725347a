"""Saves a loaded configuration and its tests, so that the later processes of a run need not load it.

lit itself sends tests to its workers as pickles, but those workers are copies of the process that loaded them.
So a pickle serves a new process only where loading left nothing else behind that a test may need.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import hashlib
import importlib
import io
import os
import pickle
import resource
import shutil
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

# Audit events by which a configuration may change what the next one, for another backend, changes too.
EFFECTS = ("subprocess.", "shutil.", "os.system", "os.fork", "os.posix_spawn", "os.spawn", "socket.connect")
FILE_EFFECTS = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.truncate")
# These tidy up after themselves alone.
HARMLESS_AT_EXIT = ("logging", "multiprocessing", "concurrent", "weakref")
PR_SET_CHILD_SUBREAPER = 36
SECONDS_BETWEEN_SIGNS = 2


class NotReusableError(Exception):
    """The configuration holds something that ends with this process."""


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def private_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that name the folders which ci-orch gives each process."""
    temp, cache = os.environ.get("TMPDIR"), os.environ.get("XDG_CACHE_HOME")
    return {name: value for name, value in environment.items() if value == temp or (cache and value.startswith(cache))}


def describe(value: Any, depth: int = 4) -> Any:
    """What two processes can compare of a value."""
    if value is None or isinstance(value, (str, bytes, int, float, PurePath)):
        return value
    if isinstance(value, types.FunctionType):
        return value.__code__.co_filename, value.__code__.co_firstlineno
    if isinstance(value, (staticmethod, classmethod)):
        return describe(value.__func__)
    if depth == 0:
        return type(value).__name__
    if isinstance(value, (list, tuple)):
        return [describe(item, depth - 1) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(ascii(describe(item, depth - 1)) for item in value)
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    own = ((key, item) for key, item in members.items() if not isinstance(item, types.ModuleType))
    named = ((describe(key, 0), item) for key, item in own if not str(key).startswith("__"))
    return type(value).__name__, [(key, describe(item, depth - 1)) for key, item in named if key != "llvm_config"]


def watched_modules() -> list[str]:
    """lit's own and the project's, which a configuration may have changed."""
    elsewhere = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)

    def is_watched(name: str, file: Any) -> bool:
        is_own = isinstance(file, str) and not file.startswith(elsewhere) and "-packages/" not in file
        return name.partition(".")[0] == "lit" or (is_own and not name.startswith("__"))

    return [name for name, module in list(sys.modules.items()) if is_watched(name, getattr(module, "__file__", None))]


def process_state(modules: list[str]) -> str:
    mask = os.umask(0o077)
    os.umask(mask)
    limits = [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")]
    loaded = [importlib.import_module(name) for name in modules]
    return digest(mask, limits, sorted(os.sched_getaffinity(0)), [describe(module) for module in loaded])


def adopt_orphans(on: bool) -> None:
    """A server that the configuration starts then stays a child, however it detaches."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        importlib.import_module("ctypes").CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, int(on), 0, 0, 0)


def has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


class LoadWatcher:
    """Sees what a configuration does while it loads."""

    def __init__(self) -> None:
        self.is_on, self.has_effects, self.tidies_at_exit = True, False, False
        self.register = atexit.register
        self.finalizers = len(vars(weakref.finalize)["_registry"])
        vars(atexit)["register"] = self.note_at_exit
        sys.addaudithook(self.note_event)
        adopt_orphans(True)

    def note_at_exit(self, function: Any, *args: Any, **keywords: Any) -> Any:
        self.tidies_at_exit |= not str(getattr(function, "__module__", "")).startswith(HARMLESS_AT_EXIT)
        return self.register(function, *args, **keywords)

    def note_event(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_on or self.has_effects:
            return
        writes = event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event.startswith(FILE_EFFECTS):
            self.has_effects = "__pycache__" not in str(args[0]) and args[0] != os.devnull
        elif event.startswith(EFFECTS):
            self.has_effects = "--gtest_list_tests" not in str(args[:2])

    def stop(self) -> bool:
        """Returns whether something was left that lives only as long as this process."""
        self.is_on = False
        vars(atexit)["register"] = self.register
        adopt_orphans(False)
        has_finalizers = len(vars(weakref.finalize)["_registry"]) > self.finalizers
        return self.tidies_at_exit or has_finalizers or threading.active_count() > 1 or has_children()


class SavedConfiguration:
    """The pickle for one suite, backend, device and set of variables."""

    def __init__(self, request: dict[str, Any]) -> None:
        shared = Path(request["shared"])
        self.is_listing, self.path = bool(request["list"]), request["lock"]
        self.environment, self.cwd, self.search_path = dict(os.environ), os.getcwd(), list(sys.path)
        self.private = private_variables(os.environ)
        self.passing_folders = [str(shared.parent)]
        if "TMPDIR" in self.private and "TMPDIR" not in request["forced"]:
            self.passing_folders.append(self.private["TMPDIR"])
        self.folder = shared / digest(request["suite"], os.environ.get("CI_ORCH_BACKEND"))
        fixed = sorted(item for item in os.environ.items() if item[0] not in self.private and item[0] != "PWD")
        self.file = self.folder / digest(sys.argv, fixed)
        # It says whose files the configuration last wrote.
        self.last_load = shared / digest(self.path)
        self.no_effects = self.folder / "no-effects"
        self.is_wanted = not os.environ.get("CI_ORCH_LIT_RELOAD")
        self.lock: int | None = None

    def restore_or_prepare(self, while_waiting: Callable[[], None]) -> tuple[dict[str, Any], Any] | None:
        """The tests and lit's settings; or else nothing, and the configuration may load."""
        if self.is_listing:
            shutil.rmtree(self.folder, ignore_errors=True)
        restored = self.restore()
        if not restored and not self.no_effects.exists():
            self.take_lock(while_waiting)
            # The process that held the lock may have saved it.
            restored = self.restore()
        if restored:
            self.release_lock()
        else:
            self.watcher = LoadWatcher()
        return restored

    def take_lock(self, while_waiting: Callable[[], None]) -> None:
        """Real configurations write files of fixed names while they load."""
        self.lock, last_sign = os.open(self.path, os.O_RDONLY), None
        with contextlib.suppress(OSError):
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if last_sign is None or time.monotonic() > last_sign + SECONDS_BETWEEN_SIGNS:
                    last_sign = time.monotonic()
                    while_waiting()
                time.sleep(0.02)

    def release_lock(self) -> None:
        if self.lock is not None:
            # A server that the configuration forked has the file open too.
            with contextlib.suppress(OSError):
                fcntl.flock(self.lock, fcntl.LOCK_UN)
            os.close(self.lock)

    def restore(self) -> tuple[dict[str, Any], Any] | None:
        imported = set(sys.modules)
        # Importing the project's modules can fail in any way, and loading will then say how.
        with contextlib.suppress(Exception):
            return self.read()
        for name in set(watched_modules()) - imported:
            if name.partition(".")[0] != "lit":
                del sys.modules[name]
        self.set_process(self.environment, self.cwd, self.search_path)
        return None

    def read(self) -> tuple[dict[str, Any], Any]:
        reader = type("Reader", (pickle.Unpickler,), {"persistent_load": lambda _, name: self.private[name]})
        unpickler = reader(io.BytesIO(self.file.read_bytes()))
        has_effects, changed, cwd, search_path, modules, state = unpickler.load()
        if has_effects and self.last_load.read_text() != self.folder.name:
            raise NotReusableError
        self.set_process({**self.environment, **changed}, cwd or self.cwd, search_path)
        if process_state(modules) != state:
            raise NotReusableError
        tests, lit_config, llvm_config = unpickler.load()
        if llvm_config:
            vars(sys.modules["lit.llvm"])["llvm_config"] = llvm_config
        return tests, lit_config

    @staticmethod
    def set_process(environment: Mapping[str, str | None], cwd: str, search_path: list[str]) -> None:
        os.environ.clear()
        os.environ.update({name: value for name, value in environment.items() if value is not None})
        os.chdir(cwd)
        sys.path[:] = search_path

    def save(self, tests: dict[str, Any], lit_config: Any) -> bool:
        """Returns whether loading did nothing but make these objects."""
        is_saved = False
        is_passing, has_effects = self.watcher.stop(), self.watcher.has_effects
        # Pickling runs the project's code, and any failure only costs time.
        with contextlib.suppress(Exception):
            self.folder.mkdir(exist_ok=True)
            if has_effects:
                self.last_load.write_text(self.folder.name)
            elif self.is_listing:
                self.no_effects.touch()
            if self.is_wanted and not is_passing:
                unfinished = self.file.with_suffix(f".{os.getpid()}")
                unfinished.write_bytes(self.pickled(tests, lit_config))
                unfinished.replace(self.file)
                is_saved = True
        self.release_lock()
        return is_saved and not has_effects and os.getcwd() == self.cwd

    def pickled(self, tests: dict[str, Any], lit_config: Any) -> bytes:
        names = {value: name for name, value in self.private.items()}

        def private_name(_: Any, value: Any) -> str | None:
            if type(value) is str and value in names:
                return names[value]
            if isinstance(value, (str, PurePath)) and any(folder in str(value) for folder in self.passing_folders):
                raise NotReusableError
            return None

        now = {name: os.environ.get(name) for name in {*os.environ, *self.environment}}
        changed = {name: value for name, value in now.items() if value != self.environment.get(name)}
        cwd, modules = os.getcwd() if os.getcwd() != self.cwd else None, watched_modules()
        written = io.BytesIO()
        pickler = type("Writer", (pickle.Pickler,), {"persistent_id": private_name})(written)
        pickler.dump((self.watcher.has_effects, changed, cwd, sys.path, modules, process_state(modules)))
        pickler.dump((tests, lit_config, getattr(sys.modules.get("lit.llvm"), "llvm_config", None)))
        return written.getvalue()
