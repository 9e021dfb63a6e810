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
_AFTER_KEYWORD = re.compile(r"(/(?:pass(?:word|wd)?|pwd|token|secret|(?:api_?)?key)[/:])[^/?&]+", re.IGNORECASE)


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
    return head + hide_values(rest)


def hide_values(target: str) -> str:
    """A path and query, with *** for all that may be a password or a token."""
    target, fragment, rest = target.partition("#")
    path, question, query = target.partition("?")
    if "@" in path.partition("=")[0] and ":" in path.rpartition("@")[0]:  # a relay that is given a camera's address
        path = "/***@" + path.rpartition("@")[2]
    path = "/".join("***" if "%3a" in part.lower() and "%40" in part else part for part in path.split("/"))
    first, *others = _AFTER_KEYWORD.sub(r"\1***", path).split("&")
    shown = "&".join([_hide_parameter(first) if "=" in first else first, *map(_hide_parameter, others)])
    return shown + question + "&".join(map(_hide_parameter, query.split("&"))) + fragment + "***" * bool(rest)


def _hide_parameter(text: str) -> str:
    start, equals, rest = text.partition("=")
    if not equals:
        return "***" if text and not VARIABLE.fullmatch(text) else text
    value, *others = rest.split(";")
    key = re.split(r"[^\w.-]", start)[-1]
    is_public = key.lower() in PUBLIC and re.fullmatch(r"\w*(\.\w+)?", VARIABLE.sub("x", value))
    return ";".join([f"{start}={value if is_public else '***'}", *map(_hide_parameter, others)])
