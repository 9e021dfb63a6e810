"""Challenges and certificates, over HTTP and RTSP alike."""

import re

import pytest
from filming import Watching, shows
from servers import Basic, Digest, FakeCamera, Relay, Server, Silent, jpeg, reply

from bpre.runtime.errors import UsageError


def offer(algorithm, qop="auth"):
    return f'Digest realm="cam", nonce="NONCE", qop="{qop}", algorithm={algorithm}'


class Unasked(Basic):
    challenges = ()


class BasicInTruth(Basic):
    challenges = (offer("MD5"), 'Basic realm="x"')


LOGINS = {
    "MD5 first": Digest([offer("MD5"), offer("SHA-256")], "SHA-256"),
    "only the weaker works": Digest([offer("SHA-256"), offer("MD5")], "MD5"),
    "all in one header": Digest(
        [f'Negotiate abc==, Basic realm="a, b", {offer("X-1")}, {offer("SHA-512-256")}'], "SHA-512-256"
    ),
    "no qop, opaque": Digest(
        ['digest  nonce="NONCE",opaque="o, p",Realm="a, digest b"'], qop=None, realm="a, digest b"
    ),
    "session": Digest([offer('"md5-sess"', "auth-int, auth")], "MD5-sess"),
    "auth-int": Digest([offer("SHA-256-sess", "auth-int")], "SHA-256-sess", "auth-int"),
    "no challenge": Unasked(),
    "only basic works": BasicInTruth(),
}


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
@pytest.mark.parametrize("kind", LOGINS)
def test_challenges(scheme, kind, scenes):
    with FakeCamera(scheme, scenes[0], login=LOGINS[kind]) as server, Watching(server.url()) as camera:
        assert shows(camera.next(), scenes[0])
    assert isinstance(LOGINS[kind], Digest) != ("Authorization: Basic" in "".join(server.requests))


@pytest.mark.parametrize("refusal", [reply(b"<form>Log in</form>"), reply(b"", status="404 No")], ids=["page", "404"])
def test_a_camera_that_expects_a_password_without_a_401(refusal, scenes):
    def answer(request, send):
        send(reply(jpeg(scenes[0])) if Basic().allows(request) else refusal)

    with Server(answer) as server, Watching(f"http://admin:hunter2%40x%2Fy@{server.host}/") as camera:
        assert shows(camera.next(), scenes[0])


def test_a_nonce_that_holds_for_one_connection_and_one_snapshot(scenes):
    login = Digest([offer("MD5")])

    def answer(request, send):
        is_allowed = login.allows(request) and login.nonce.startswith(f"{server.connections}-")
        login.nonce = f"{server.connections}-{len(server.requests)}"
        send(reply(jpeg(scenes[0])) if is_allowed else reply(b"no", login.headers().strip(), status="401 No"))
        return True

    with Server(answer) as server, Watching(f"a=http://admin:hunter2%40x%2Fy@{server.host}/", fps=50) as camera:
        assert [shows(camera.next(), scenes[0]) for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_cameras_own_certificate_is_refused_until_it_is_trusted_as_the_error_says(scheme, scenes, certificates):
    with FakeCamera(scheme, scenes[0], certificate=certificates["own"]) as server:
        with Watching(server.url(), trust=("sha256:" + "0" * 64,)) as camera:
            (fingerprint,) = re.findall(r"certificate is not trusted .* --trust (\S+)$", str(camera.next().image))
        assert (server.requests, "--trust" in camera.source.reason_to_give_up) == ([], True)
        with Watching(server.url(), trust=(fingerprint,)) as camera:
            assert shows(camera.next(), scenes[0])


@pytest.mark.parametrize("by", ["system", "option"])
@pytest.mark.parametrize("which", ["signed", "signed for another"])
def test_an_authority_vouches_for_one_host(by, which, scenes, certificates, monkeypatch):
    if by == "system":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
    with (
        FakeCamera("https", scenes[0], certificate=certificates[which]) as server,
        Watching(server.url(), trust=(str(certificates["authority"]),) * (by == "option")) as camera,
    ):
        frame = camera.next()
    assert shows(frame, scenes[0]) if which == "signed" else "for another host" in str(frame.image)


def test_rtmps_checks_the_certificate(certificates):
    with Silent() as behind, Relay(behind.port, certificates["own"]) as server:
        with Watching(f"rtmps://u:p@{server.host}/app/key") as camera:
            assert "--trust sha256:" in str(camera.next().image)
        assert server.passed == 0


@pytest.mark.parametrize("link", ["redirect", "segment"])
def test_what_a_link_leads_to_is_checked_too(link, scenes, certificates):
    with FakeCamera("https", scenes[0], certificate=certificates["own"]) as behind:
        url = f"https://{behind.host}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()
        answer = reply(playlist) if link == "segment" else reply(b"", f"Location: {url}", status="302 Found")
        with Server(lambda request, send: send(answer)) as server, Watching(f"http://u:p@{server.host}/") as camera:
            assert "--trust sha256:" in str(camera.next().image)
    assert behind.requests == []


@pytest.mark.parametrize(
    ("first", "then", "host", "is_sent"),
    [
        ("http", "https", "127.0.0.1", True),
        ("http", "https", "localhost", False),
        ("https", "http", "127.0.0.1", False),
    ],
)
def test_the_password_follows_a_camera_to_its_own_tls_port_only(first, then, host, is_sent, scenes, certificates):
    def answer(request, send):
        send(reply(b"", f"Location: {then}://{host}:{behind.port}/", status="302 Found"))

    own = {"https": certificates["own"]}
    with (
        FakeCamera(then, scenes[0], certificate=own.get(then)) as behind,
        Server(answer, own.get(first)) as server,
        Watching(f"{first}://admin:hunter2%40x%2Fy@{server.host}/", trust=(str(own["https"]),)) as camera,
    ):
        assert shows(camera.next(), scenes[0]) == is_sent
    assert ("Authorization" in "".join(behind.requests)) == is_sent


def test_what_cannot_be_trusted_is_a_mistake(tmp_path):
    (tmp_path / "empty.pem").touch()
    for given in ("sha256:abc", str(tmp_path / "empty.pem")):
        with pytest.raises(UsageError, match="--trust takes"):
            Watching("https://127.0.0.1:9/", trust=(given,))
