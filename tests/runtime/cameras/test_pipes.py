import os
import time

from filming import Watching
from servers import wait_for

from bpre.runtime.errors import FrameError

SIZE, LENGTH = (8, 8), 192


def write(path, level):
    def writer():
        try:
            return os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # it has no reader yet
            return None

    os.write(descriptor := wait_for(writer), bytes([level]) * LENGTH)
    return descriptor


def test_a_live_pipe_may_be_missing_removed_or_made_again(tmp_path):
    path = tmp_path / "pipe"
    with Watching(path, raw=SIZE, live=True, timeout=600) as pipe:
        for level, habit in enumerate(["removes it", "leaves it", "never lets go", "leaves it"]):
            time.sleep(0.1)
            path.unlink(missing_ok=True)
            os.mkfifo(path)
            descriptor = write(path, level)
            assert pipe.next().image.data[0] == level
            if habit == "removes it":
                path.unlink()
            if habit == "never lets go":
                held = descriptor
            else:
                os.close(descriptor)
    os.close(held)
    assert (pipe.errors, pipe.source.reconnects) == ([], 3)


def test_a_live_pipe_that_goes_quiet_is_one_error_each_time(tmp_path):
    with Watching(path := tmp_path / "pipe", raw=SIZE, live=True, timeout=0.1) as pipe:
        assert "no such pipe" in str(pipe.next().image)
        os.mkfifo(path)
        time.sleep(0.3)
        os.close(write(path, 1))
        assert pipe.next().image.data[0] == 1
        assert isinstance(pipe.next().image, FrameError)
        time.sleep(0.3)
    assert len(pipe.errors) == 2


def test_a_pipe_that_is_not_live_is_waited_for_and_ends_with_its_writer(tmp_path):
    with Watching(path := tmp_path / "pipe", raw=SIZE, timeout=600) as pipe:
        time.sleep(0.1)
        os.mkfifo(path)
        os.close(write(path, 1))
        assert [frame.image.data[0] for frame in pipe.all()] == [1]
