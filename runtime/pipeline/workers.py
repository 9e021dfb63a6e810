"""Threads that take calls from a queue, and among them the one that touches the device."""

import atexit
import concurrent.futures.thread  # noqa: F401 (libraries that we import late need it, and it fails once main has ended)
import functools
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, ParamSpec, TypeVar

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
THREAD_PREFIX = "bpre-"


class Workers:
    """Python's own thread pool refuses work once the main thread has ended, which is just when a last save is due."""

    def __init__(self, name: str, count: int) -> None:
        self._name, self._count = name, count
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._starting = threading.Lock()

    def submit(self, function: Callable[..., Value], *arguments: Any) -> Future[Value]:
        with self._starting:
            if not self.is_running():  # not yet started, or lost in a fork
                self._calls = queue.SimpleQueue()
                self._threads = [start_thread(self._name, self._work) for _ in range(self._count)]
        future: Future[Value] = Future()
        self._calls.put((future, lambda: function(*arguments)))
        return future

    def is_running(self) -> bool:
        return bool(self._threads) and self._threads[0].is_alive()

    def is_current(self) -> bool:
        return threading.current_thread() in self._threads

    def close(self) -> None:
        """Return when the calls that have not been cancelled are done."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._run(self._calls.get()):
            pass

    @staticmethod
    def _run(call: tuple[Future[Any], Callable[[], Any]] | None) -> bool:
        """A function of its own, so that a waiting thread holds on to nothing of its last call."""
        if call and call[0].set_running_or_notify_cancel():
            try:
                call[0].set_result(call[1]())
            except BaseException as error:
                call[0].set_exception(error)
        return call is not None


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    """A daemon, so that Python goes on to the exit handlers that end it in good order."""
    thread = threading.Thread(target=target, name=THREAD_PREFIX + name, daemon=True)
    thread.start()
    return thread


# One for the process: onnxruntime keeps CUDA graphs for each thread, and a call from another breaks their capture.
# As it takes one command at a time, commands need no locks.
DEVICE_THREAD = Workers("device", 1)


def command(function: Callable[Arguments, Value]) -> Callable[Arguments, Future[Value]]:
    """Calling the function now queues it for the device's thread, and returns its future."""

    @functools.wraps(function)
    def queued(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Future[Value]:
        return DEVICE_THREAD.submit(functools.partial(function, *arguments, **keywords))

    return queued


def on_device(function: Callable[..., Value], *arguments: Any) -> Value:
    """Run a command on the device's thread, and wait for it. Ctrl-C ends the wait, and never half of a command."""
    if DEVICE_THREAD.is_current() or sys.is_finalizing():
        return function(*arguments)
    future = DEVICE_THREAD.submit(function, *arguments)
    try:
        return future.result()
    finally:
        future.cancel()
        del future  # or an error, its traceback and this frame would keep each other alive


def on_device_until_interrupted(function: Callable[[Callable[[], None]], Value]) -> Value:
    """For a command that may take minutes. It is given a call that raises once nobody waits for it."""
    abandoned = threading.Event()

    def check() -> None:
        if abandoned.is_set():
            raise CancelledError

    try:
        return on_device(function, check)
    finally:
        abandoned.set()


@atexit.register
def _finish_commands() -> None:
    """Python must not shut down around a thread that is inside onnxruntime."""
    if DEVICE_THREAD.is_running():
        on_device(lambda: None)
