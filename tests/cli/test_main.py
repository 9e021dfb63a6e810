from importlib.metadata import version

import pytest


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "Commands:"),
        (["rtsp://admin:hunter2@127.0.0.1/live"], 2, "No such command"),
        (["run", "x.jpg", "--classes", "a,b", "--views", "rtsp://admin:hunter2@127.0.0.1/live"], 2, "--views"),
        (["run", "{photo}", "--classes", "a,b", "--set", "queue"], 2, "NAME=NUMBER"),
        (["run", "{photo}", "--classes", "a,b"], 1, "bpre export --backbone siglip2-b16"),
        (["methods", "best"], 2, "Choose one of"),
    ],
)
def test_a_failure_is_one_message_on_stderr(bpre, photos, arguments, code, message):
    result = bpre(*(argument.format(photo=photos[0]) for argument in arguments))
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr and "Traceback" not in result.stderr and "hunter2" not in result.stderr


def test_version_and_settings_go_to_stdout(bpre):
    assert bpre("--version").stdout.strip() == version("bpre")
    assert "alpha" in bpre("methods", "bpre").stdout
