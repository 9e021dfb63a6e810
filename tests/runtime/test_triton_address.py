from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime.backends.choose import check_device_name
from bpre.runtime.backends.triton.address import TritonAddress
from bpre.runtime.errors import UsageError


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("triton://gpu-box", "triton://gpu-box:8001"),
        ("Triton://GPU.local:9001/", "triton://gpu.local:9001"),
        ("triton://[::1]?timeout=2.5", "triton://[::1]:8001?timeout=2.5"),
        ("tritons://box?key=k.pem&certificate=/c.pem", "tritons://box:8001?certificate=/c.pem&key=/site/k.pem"),
    ],
)
def test_a_name_is_filled_in(typed, name):
    assert str(TritonAddress.parse(typed, Path("/site"))) == name


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        *[(f"triton{rest}", "triton://HOST:PORT") for rest in ("", "://", ":box", "://box:0", "://box:65536")],
        *[(name, "triton://HOST:PORT") for name in ("triton://me:hunter2@box", "triton://box/model", "box:8001")],
        *[(f"triton://box?timeout={value}", "number of seconds") for value in ("0", "nan", "5s", "51")],
        *[(f"tritons://box?{query}", "each once") for query in ("cert=a", "ca=", "ca=a&ca=b", "ca=%00")],
        ("triton://box?ca=ca.pem", "tritons"),  # or frames would go in the clear
        ("tritons://box?key=k.pem", "no certificate"),
    ],
)
def test_a_wrong_name_is_refused_with_its_fix(typed, fix):
    with pytest.raises(UsageError, match=fix) as refusal:
        check_device_name(typed)
    assert "hunter2" not in str(refusal.value)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), st.floats(0.001, 50))
def test_a_name_means_the_same_in_any_folder(file, timeout):
    address = TritonAddress.parse(f"tritons://box?ca={quote(file)}&timeout={timeout}", Path("/my site"))
    assert TritonAddress.parse(str(address), Path("/elsewhere")) == address
