"""Run calls in a Python subprocess. When either process exits, the other one cleans up.

`multiprocessing` is unsuitable: a dask worker cannot start its processes, which rerun the script.
"""

import os
import pickle
import shutil
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any, TextIO, TypeVar, cast

import psutil

from formulastan.backends.progress import progress_stream
from formulastan.errors import EngineError, FormulastanError

Result = TypeVar("Result")

POLL_SECONDS = 0.25
_GRACE_SECONDS = 2
_RESULT_MARKER = b"\0result\n"
# Ctrl-C also reaches the child, which should not print a second traceback.
_COMMAND = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    f"from {__name__} import serve; serve()"
)
# As in the parent, whose BLAS is limited to one thread so that rounding is reproducible.
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_is_serving = False


@dataclass(frozen=True)
class CancellationToken:
    """A call is cancelled once `directory` is removed or the process `owner_pid` exits."""

    directory: Path
    owner_pid: int

    def is_active(self) -> bool:
        if not _is_pid_alive(self.owner_pid):
            shutil.rmtree(self.directory, ignore_errors=True)
        return self.directory.exists()


class Worker:
    """A subprocess that starts at the first call, and runs one call at a time until `close`."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._child: Popen[bytes] | None = None
        # Updated while polling: a dead process's children cannot be listed.
        self._process_tree: set[psutil.Process] = set()

    def run_call[Result](
        self,
        call: Callable[[], Result],
        token: CancellationToken | None = None,
        *,
        is_brief: bool = False,
    ) -> Result:
        """Run a picklable `call` and return its result. Within a subprocess, run it directly.

        A call that `is_brief` starts no process, and is awaited without polling for cancellation.
        """
        if _is_serving:
            return call()
        child = self._child = self._child or self._start_child()
        results: list[Any] = []
        output_stream, has_ended = progress_stream.get(sys.stdout), Event()

        def communicate() -> None:
            try:
                results.extend(_exchange_with_child(child, call, output_stream))
            finally:
                has_ended.set()

        try:
            if is_brief:
                communicate()
            else:
                Thread(target=communicate).start()  # On Windows, Ctrl-C cannot interrupt a read.
            while (token is None or token.is_active()) and not has_ended.wait(POLL_SECONDS):
                self._update_process_tree()
        finally:
            if not (has_result := bool(results)):
                self.close()
        if not has_result:
            raise build_termination_error(child.returncode)
        if isinstance(results[0], FormulastanError):
            raise results[0]
        return cast(Result, results[0])

    def close(self) -> None:
        """Terminate the subprocess and its descendants, and delete its temporary directory."""
        with self._resources:
            self._update_process_tree()
            _terminate_processes(self._process_tree)
        self._child, self._process_tree = None, set()

    def _start_child(self) -> Popen[bytes]:
        with ExitStack() as resources:
            directory = resources.enter_context(create_temporary_directory())
            environment = os.environ | {
                "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                "PYTHONIOENCODING": "utf-8",
                **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(directory)),
                **dict.fromkeys(_BLAS_VARIABLES, "1"),
            }
            command = [sys.executable, "-P", "-c", _COMMAND, str(os.getpid()), str(directory)]
            child = Popen(command, env=environment, stdin=PIPE, stdout=PIPE)
            resources.callback(_release_child, child)
            self._process_tree = {psutil.Process(child.pid)}
            self._resources = resources.pop_all()
        return child

    def _update_process_tree(self) -> None:
        self._process_tree.update(*map(_list_descendants, self._process_tree))


def run_in_subprocess[Result](
    call: Callable[[], Result], token: CancellationToken | None = None
) -> Result:
    """Run a picklable `call` in a new subprocess and return its result."""
    with closing(Worker()) as worker:
        return worker.run_call(call, token)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix="formulastan_", ignore_cleanup_errors=True) as directory:
            yield Path(directory)
    except OSError as error:
        hint = "It needs a temporary directory with free space. Set TMPDIR to choose another."
        raise EngineError(f"Stan could not be run: {error}", hint=hint) from error


def build_termination_error(return_code: int) -> EngineError:
    """Build the error for a process that exited with `return_code` and no message."""
    cause = (
        f"by a signal ({signal.strsignal(-return_code)})"
        if return_code < 0
        else f"with the code {return_code}"
    )
    hint = "Unless you stopped it, memory or disk space may have run out."
    return EngineError(f"Stan's process was stopped {cause}.", hint=hint)


def _exchange_with_child(
    child: Popen[bytes], call: Callable[[], Any], output_stream: TextIO
) -> Iterator[Any]:
    """Send `call` to the child, forward its output to `output_stream`, and yield its result."""
    assert child.stdin and child.stdout
    # If the communication is interrupted, the child's exit code reports the cause.
    with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
        pickle.dump(call, child.stdin, pickle.HIGHEST_PROTOCOL)
        child.stdin.flush()
        for line in child.stdout:
            if line.endswith(_RESULT_MARKER):
                yield pickle.load(child.stdout)
                return
            print(line.decode(errors="replace").rstrip(), file=output_stream)
    with suppress(TimeoutExpired):
        child.wait(_GRACE_SECONDS)


def _release_child(child: Popen[bytes]) -> None:
    """Close the pipes of `child`, which may hold unsent bytes, and wait for it to exit."""
    with suppress(OSError):
        child.__exit__(None, None, None)


def _list_descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(process.children(recursive=True))
    return []


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _is_pid_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return is_alive(psutil.Process(pid))
    return False


def _terminate_processes(processes: Collection[psutil.Process]) -> None:
    """Terminate `processes`, then kill them. The grace period lets `make` remove partial files."""
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                send_signal(process)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)


def serve() -> None:
    """Run as the subprocess: read pickled calls from stdin, and write their results to stdout."""
    global _is_serving
    _is_serving = True
    try:
        Thread(target=_exit_with_parent, args=(int(sys.argv[1]),), daemon=True).start()
        while cast(BufferedReader, sys.stdin.buffer).peek(1):
            _serve_call()
    finally:
        _clean_up_and_exit()


def _serve_call() -> None:
    try:
        result = pickle.load(sys.stdin.buffer)()
    except FormulastanError as error:
        result = error
    except BaseException as error:
        result = EngineError(f"Stan's process failed: {error!r}")
    sys.stdout.flush()
    sys.stdout.buffer.write(_RESULT_MARKER)
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.flush()


def _exit_with_parent(parent_pid: int) -> None:
    while _is_pid_alive(parent_pid):
        time.sleep(POLL_SECONDS)
    _clean_up_and_exit()


def _clean_up_and_exit() -> None:
    _terminate_processes(_list_descendants(psutil.Process()))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    os._exit(0)
