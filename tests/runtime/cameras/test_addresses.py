import os
import re
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

import pytest
from filming import Watching
from hypothesis import example, given
from hypothesis import strategies as st
from servers import Server

from bpre.runtime.errors import UsageError
from bpre.runtime.sources.base import Reading
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.urls import hide_secrets

HOST = "127.0.0.1:9"  # these addresses are parsed and never opened


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["/dev/video97"], "no webcam"),
        ([f"ftp://u:secret@{HOST}/x"], "Cannot read ftp"),
        ([f"rtsp://u:se/cret@{HOST}/x"], "%2F"),
        ([f"rtsp://u:12#secret@{HOST}/x"], "%23"),
        ([f"rtsp://u:${{NOT_SET}}@{HOST}/x"], "NOT_SET"),
        ([f"u:secret@{HOST}/x"], "scheme"),
        ([f"rtsp:/u:secret@{HOST}/x"], "scheme"),
        ([f"{HOST}/x?token=secret"], "127.0.0.1"),
        ([f"http://{HOST}/?key=secret1", f"http://{HOST}/?key=secret2"], "a name of its own"),
    ],
)
def test_mistakes_are_named_without_secrets(specs, message):
    with pytest.raises(UsageError, match=message) as caught:
        choose_sources(specs, Reading())
    assert "cret" not in str(caught.value)


@given(password=st.text("Zq@/:?#&=;%[] ", max_size=8), token=st.text("Zq@-_.=/+", max_size=8))
@example(password="", token="@/")
def test_no_secret_survives(password, token):
    for url in [
        f"rtsp://admin:Z{password}q@{HOST}/live",
        f"http://{HOST}/video.cgi?user=admin&pwd=Z{token}q&channel=2",
        f"http://{HOST}/video?Z{token.replace('=', '')}q",
        f"rtsp://{HOST}/user=admin_password=Z{token}q_channel=1_stream=0.sdp",
        f"rtsp://{HOST}/channel=1_stream=0_password=Z{token}q",
    ]:
        hidden = hide_secrets(f"Invalid value '{url}' is not a number")
        assert not {"Z", "q"} & set(hidden), url
        assert "admin" not in hidden


def test_ordinary_text_is_left_alone():
    for text in ["Error: no file /home/a@b/x=1.jpg", "icon@2x.png at 12:30:00", r"C:\photos\me@home.jpg"]:
        assert hide_secrets(text) == text


def test_a_state_file_follows_the_camera_and_not_its_password_or_place():

    def files(password, *channels):
        urls = [f"rtsp://admin:{quote(password)}@{HOST}/cam?channel={n}&token={password}" for n in channels]
        return [source.own_path(Path("s.state")).name for source in choose_sources(urls, Reading())]

    assert files("old", 1, 2) == files("new", 2, 1)[::-1]
    assert len(set(files("old", 1, 2))) == 2
    assert choose_sources([f"gate=rtsp://{HOST}/"], Reading())[0].own_path(Path("s.state")).name == "s.gate.state"


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("RTSP://admin:p%40ss@HOST/Streaming/Channels/101", "rtsp://HOST/Streaming/Channels/101"),
        ("rtsp://admin:${KEY}@HOST/cam?channel=1&subtype=0", "rtsp://HOST/cam?channel=1&subtype=0"),
        (
            "http://HOST/a;b.cgi?user=u;pwd=${KEY}&action=stream&raw#x",
            "http://HOST/a;b.cgi?user=***;pwd=***&action=stream&***",
        ),
        (
            "rtsp://HOST/user=admin&password=x&channel=1&stream=0.sdp?",
            "rtsp://HOST/user=***&password=***&channel=1&stream=***",
        ),
        ("udp://HOST?fifo_size=5", "udp://HOST?fifo_size=***"),
    ],
)
def test_names_that_held_no_secret_are_those_of_version_0_1(typed, name, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    (camera,) = choose_sources([typed.replace("HOST", HOST)], Reading())
    assert (camera.name, camera.former_path(Path("s.state"))) == (name.replace("HOST", HOST), None)


@given(st.lists(st.sampled_from(["/", "?", "&", "#", "=", ";a=", "channel=", "1", ".sdp", "x", "_", "-", "%20"])))
def test_any_such_name_is_as_it_was(words):
    (camera,) = choose_sources([f"rtsp://u:p@{HOST}/{''.join(words)}"], Reading())
    assert camera.former_path(Path("s.state")) is None


def test_a_message_keeps_what_follows_an_address():
    text = f"No frame (http://{HOST}/a?token=*** failed; see rtsp://{HOST}/b and add --trust sha256:ab)."
    assert hide_secrets(text) == text


def test_a_state_that_was_named_after_a_secret_can_be_found(monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    (camera,) = choose_sources([f"rtsp://{HOST}/${{KEY}}"], Reading())
    assert camera.name == f"rtsp://{HOST}/${{KEY}}"
    assert camera.former_path(Path("s.state")).name == "s.127-0-0-1-9-s3cret-4de72401.state"


@pytest.mark.parametrize(
    ("typed", "value", "opened"),
    [
        ("rtsp://${X}@HOST/a", "u:s3cret", "rtsp://u%3As3cret@HOST/a"),
        ("rtsp://${X}/a", "s3cret.invalid:9", "rtsp://s3cret.invalid:9/a"),
        ("rtsp://HOST/a${X}b", "s3cret?", "rtsp://HOST/as3cret%3Fb"),
        ("http://HOST/?stream=${X}&${X}", "s3cret", "http://HOST/?stream=s3cret&s3cret"),
        ("${X}", "rtsp://u:s3cret@HOST/s3cret", "rtsp://u:s3cret@HOST/s3cret"),
        ("${X}/a?pwd=a@s3cret", "http://HOST", "http://HOST/a?pwd=a@s3cret"),
        ("http://HOST/?pwd=a;s3cret", "", None),
        ("http://HOST/?pwd=my s3cret", "", None),
        ("http://HOST/?pwd=a@s3cret/s3cret", "", None),
        ("http://HOST/token/s3cret/live", "", None),
        ("http://relay.invalid/rtsp://u:s3cret@HOST/", "", None),
        ("http://HOST/rtsp%3A%2F%2Fu%3As3cret%40camera", "", None),
    ],
)
def test_a_camera_cannot_show_its_secret(typed, value, opened, monkeypatch):
    monkeypatch.setenv("X", value.replace("HOST", HOST))
    (camera,) = choose_sources([typed.replace("HOST", HOST)], Reading())
    address = camera.address
    assert address.url.reveal() == (opened or typed).replace("HOST", HOST)
    assert "s3cret" not in f"{vars(camera)} {address} {address!r} {asdict(address)} {camera.own_path(Path('s'))}"


@pytest.mark.parametrize("value", ["s3cret://x", "s3cret", "rtsp://u:s3cret/@"])
def test_a_mistake_in_a_variable_does_not_show_it(value, monkeypatch):
    monkeypatch.setenv("X", value)
    with pytest.raises(UsageError, match=r"in \$\{X\}") as caught:
        choose_sources(["gate=${X}"], Reading())
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "typo",
    [
        "http//admin:s3cret@HOST/a",
        "http:/HOST/a?token=s3cret",
        "admin:/s3cret@HOST/a",
        "admin:s3cret x@camera/a",
        "s3cret@HOST/a",
        "'http://HOST/a?pwd=my s3cret'",
        "front door=http://admin:s3cret@HOST/a",
        "admin:s3cret@HOST/a http://HOST/b",
    ],
)
def test_a_mistyped_address_is_hidden_too(typo):
    assert "s3cret" not in hide_secrets(f"There is no file {typo.replace('HOST', HOST)}.")


def test_a_traceback_shows_no_password(bpre):
    ended = bpre("run", "a", "--fps", f"rtsp://u:s3cret@{HOST}/x", env=os.environ | {"BPRE_TRACEBACK": "1"})
    assert (ended.returncode, "Traceback" in ended.stderr, "s3cret" in ended.stderr) == (2, True, False)


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtmp", "tcp"])
def test_no_library_logs_an_address_and_no_server_echoes_it(scheme, caplog, capfd, monkeypatch):
    def answer(request, send):
        send(f"{scheme[:4].upper()}/1.0 500 {request.split()[1]}\r\n\r\n".encode())

    caplog.set_level(1)
    monkeypatch.setenv("X", "s3cret")
    with Server(answer) as server:
        monkeypatch.setenv("WHERE", server.host)
        with Watching(f"{scheme}://u:s3cret@${{WHERE}}/${{X}}/a?token=s3cret", timeout=0.3) as camera:
            said = f"{camera.next()} {camera.errors} {caplog.text} {capfd.readouterr()}"
    assert not re.search(f"s3cret|{server.host}|fault in bpre", said)
