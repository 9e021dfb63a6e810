import shutil

import pytest
from filming import certificate
from media import photo


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr("bpre.runtime.sources.backoff.FIRST_PAUSE", 0.05)
    monkeypatch.setattr("bpre.runtime.sources.backoff.LONGEST_PAUSE", 0.2)


@pytest.fixture(scope="session")
def scenes(photos):
    return [photo(path, (160, 120)) for path in photos]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    folder = tmp_path_factory.mktemp("certificates")
    authority = certificate(folder / "authority.pem", "DNS:authority.invalid")
    return {
        "authority": authority,
        "signed": certificate(folder / "signed.pem", "IP:127.0.0.1", authority),
        "signed for another": certificate(folder / "another.pem", "DNS:other.invalid", authority),
        "own": certificate(folder / "own.pem", "DNS:camera.invalid"),
    }
