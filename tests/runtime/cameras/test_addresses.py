from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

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
    pytest.importorskip("av")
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
    pytest.importorskip("av")

    def files(password, *channels):
        urls = [f"rtsp://admin:{quote(password)}@{HOST}/cam?channel={n}&token={password}" for n in channels]
        return [source.own_path(Path("s.state")).name for source in choose_sources(urls, Reading())]

    assert files("old", 1, 2) == files("new", 2, 1)[::-1]
    assert len(set(files("old", 1, 2))) == 2
    assert choose_sources([f"gate=rtsp://{HOST}/"], Reading())[0].own_path(Path("s.state")).name == "s.gate.state"
