"""Text that may hold a camera's address, and how it is shown without its secrets."""

import re

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp")
# The parameters that tell one camera of a recorder from the next. Any other may be a token, so its value is hidden.
PUBLIC = frozenset({
    "action", "cam", "camera", "ch", "channel", "chn", "fps", "monitor", "profile", "resolution", "stream", "subtype",
})  # fmt: skip
VARIABLE = re.compile(r"\$\{(\w+)\}")

_HOST = r"(?:\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f:]{2,45}\]|[\w.-]{1,253}:\d{1,5}\b)"
_SCHEME = re.compile(rf"[a-z][a-z0-9+.-]{{0,15}}://|\b(?:{'|'.join(SCHEMES)})(?::/|:\\+|;?//)", re.IGNORECASE)
_NO_SCHEME = re.compile(
    r"[^\s/\\:@'\"]{1,64}:(?![/\\])[^\s@]{0,256}@"  # a user and a password
    rf"|[^\s/\\:@'\"]{{1,64}}:[^\s@][^@]{{0,256}}@(?:{_HOST}|[\w.-]{{1,253}}/)"  # the password holds / or a space
    rf"|[^\s@'\"]{{1,256}}@{_HOST}"  # the shell has split the password
    rf"|{_HOST}/[^\s=]{{0,256}}=",  # a token
    re.IGNORECASE,
)
_AFTER_KEYWORD = re.compile(
    r"(/(?:pass(?:word|wd)?|pwd|token|secret|(?:api_?)?key)[/:])(?!\$\{)[^/?&\s]+", re.IGNORECASE
)
_AFTER_SEMICOLON = re.compile(r"(?<==\*\*\*)(?:;+[^=&;\s]+(?=[&;\s]|$))+")  # the rest of a password, and no parameter


def is_url(text: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE) is not None


def hide_secrets(text: str) -> str:
    """`text` without the user names, passwords and tokens of any address in it, however mangled.

    This is for text that never became an `Address`, such as an argument in the wrong place.
    """
    scheme, bare = _SCHEME.search(text), _NO_SCHEME.search(text)
    if scheme and not (bare and "@" in text[bare.start() : scheme.start()]):
        start = scheme.end()
    elif bare:
        start = bare.start()
    else:
        return text
    head, rest = text[:start], text[start:]
    before, _, rest = rest.rpartition("@")  # the last one, as passwords hold @ and / too
    if re.search(r"[?#]", before) or "=" in before.partition("/")[2]:  # that @ may be in a token, before no host
        return f"{head}***"
    lead = text[: scheme.start()] if scheme and scheme.end() == start else head
    if lead.endswith("'") or " " not in lead.strip():  # the address ends with its quote, or with the text
        address, quote, after = rest.partition("'") if lead.endswith("'") else (rest, "", "")
        return head + hide_values(address) + quote + _hide_words(after)
    return head + _hide_words(rest)


def hide_values(target: str) -> str:
    """A path and query, with *** for all that may be a password or a token."""
    if re.match(r"[^=?]*:[^=?]*@", target):  # a relay that is given a camera's address
        target = "/***@" + re.sub(r"^[^=?]*@", "", target)
    return _hide_words(re.sub(r"\s", "\0", target)).replace("\0", " ")


def _hide_words(text: str) -> str:
    """A space ends a value."""
    text = re.sub(r"(?<![\w.-])([\w.-]*)=([^&;\s]*)", _hide_value, text)
    text = re.sub(r"(?<=[?&])(?!\$\{\w+\}(?:[&\s]|$))[^=&\s]+(?=[&\s]|$)|(?<=#)\S+", "***", text)
    text = _AFTER_SEMICOLON.sub(";***", text)
    text = re.sub(r"(?<=/)[^/=\s]*%40[^/=\s]*", lambda part: "***" if "%3a" in part[0].lower() else part[0], text)
    return _AFTER_KEYWORD.sub(r"\1***", text)


def _hide_value(pair: re.Match[str]) -> str:
    is_plain = re.fullmatch(r"\w*(\.\w+)?", VARIABLE.sub("x", pair[2]))
    return pair[0] if pair[1].lower() in PUBLIC and is_plain else f"{pair[1]}=***"
