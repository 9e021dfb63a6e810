"""From a site file's values to all that is needed to run it, checked as a whole. Nothing is started."""

import os
import re
import ssl
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from pydantic import ValidationError

from bpre.runtime.backends.choose import check_device_name
from bpre.runtime.backends.triton.address import TritonAddress, is_triton
from bpre.runtime.classes import Classes, read_classes
from bpre.runtime.classes.files import SUFFIXES
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import Policy
from bpre.runtime.sources.cameras.trust import FINGERPRINT, Certificates
from bpre.runtime.sources.urls import VARIABLE
from bpre.server.sitefile.faults import Fault, Faults, FaultyError, from_validation
from bpre.server.sitefile.schema import (
    VERSION,
    CameraSection,
    MqttSection,
    RegionSection,
    SiteSection,
    WebhookSection,
    is_empty,
)
from bpre.server.sources import SourcePlan

HOLD = 2.0  # seconds
USUAL_PREFIX = "bpre"  # of the topics of a site that names none
LONGEST_NAME = 64
LONGEST_LABEL = 240  # Home Assistant takes 255 characters, and some labels are shown with a note
NOT_TEXT = ("Cc", "Cs", "Cn", "Co", "Zl", "Zp")  # Unicode's categories; a broker hangs up on some of these
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+")
OWN_HEADERS = ("content-length", "transfer-encoding")


@dataclass(frozen=True)
class RegionPlan:
    classes: Classes
    policy: Policy
    framing: Framing
    freeze: bool
    every_frame: bool
    hold: float = field(compare=False)  # it changes nothing that is learned


@dataclass(frozen=True)
class CameraPlan:
    source: SourcePlan
    regions: Mapping[str, RegionPlan]


@dataclass(frozen=True)
class MqttPlan:
    section: MqttSection
    host: str
    port: int
    login: tuple[str, str | None] | None = field(repr=False)
    tls: ssl.SSLContext | None = field(compare=False)


@dataclass(frozen=True, repr=False)  # any of it may be a secret
class WebhookPlan:
    url: str
    headers: Mapping[str, str]
    section: WebhookSection
    tls: ssl.SSLContext = field(compare=False)


@dataclass(frozen=True)
class SitePlan:
    section: SiteSection
    cameras: Mapping[str, CameraPlan]
    mqtt: MqttPlan | None
    webhook: WebhookPlan | None


def read_section(values: Any) -> SiteSection:
    version = values.get("version") if isinstance(values, dict) else None
    if isinstance(version, str) and version.isdecimal() and float(version) > VERSION:
        raise FaultyError([Fault(("version",), "This file is for a newer bpre. Upgrade bpre.")])
    try:
        return SiteSection.model_validate(values)
    except ValidationError as error:
        raise FaultyError(from_validation(error.errors(), SiteSection)) from None


class Planner:
    """Paths are relative to `folder`, and each ${NAME} is one of `variables`."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._variables, self._faults = folder, variables, Faults()

    def site(self, section: SiteSection) -> SitePlan:
        cameras = {name: self._camera(name, camera) for name, camera in section.cameras.items()}
        mqtt, webhook = self._mqtt(section.mqtt) if section.mqtt else None, None
        with self._faults.at("webhook"):
            webhook = self._webhook(section.webhook) if section.webhook else None
        with self._faults.at("http", "certificate"):
            self._load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), section.http.certificate, section.http.key)
        with self._faults.at("device"):
            check_device_name(section.device)
            if is_triton(section.device):  # its certificates are beside the site file, wherever bpre is started
                section = section.model_copy(update={"device": str(TritonAddress.parse(section.device, self._folder))})
        if self._faults:
            raise FaultyError(self._faults)
        return SitePlan(section, {name: camera for name, camera in cameras.items() if camera}, mqtt, webhook)

    def _camera(self, name: str, camera: CameraSection) -> CameraPlan | None:
        keys, source = ("cameras", name), None
        trust = tuple(text if FINGERPRINT.fullmatch(text) else str(locate(self._folder, text)) for text in camera.trust)
        with self._faults.at(*keys):
            check_name(name)
        with self._faults.at(*keys, "trust"):
            Certificates.parse(trust)
        with self._faults.at(*keys, "source"):
            source = SourcePlan.of(camera, trust, self._folder, self._variables)
        hold = HOLD if source and source.is_steady else 0.0
        regions = {key: self._region((*keys, "regions", key), each, hold) for key, each in camera.regions.items()}
        return CameraPlan(source, {key: region for key, region in regions.items() if region}) if source else None

    def _region(self, keys: tuple[str, ...], region: RegionSection, usual_hold: float) -> RegionPlan | None:
        framing = policy = None
        with self._faults.at(*keys):
            check_name(keys[-1])
        with self._faults.at(*keys, "box"):
            framing = _framing(region)
        with self._faults.at(*keys, "settings"):
            learning = {"settings": region.settings, "min_score": region.min_score, "detect_blank": region.detect_blank}
            policy = Policy(background=tuple(region.background), **learning)  # type: ignore[arg-type]
        with self._faults.at(*keys, "classes"):
            classes = self._classes(region)
            if framing and policy:
                policy.background_rows(classes.names)
                hold = usual_hold if region.hold is None else region.hold
                return RegionPlan(classes, policy, framing, region.freeze, region.every_frame, hold)
        return None

    def _classes(self, region: RegionSection) -> Classes:
        given = region.classes
        if isinstance(given, str):
            given = locate(self._folder, given) if is_class_file(self._folder, given) else given
        elif isinstance(given, dict | list):
            given = class_mapping(given)
        else:
            raise UsageError("A region needs its classes. Name them, as in classes: [gate open, gate closed].")
        classes = read_classes(given, region.templates, background=region.background)
        for label in classes.names:
            if len(label) > LONGEST_LABEL or not _is_text(label):
                raise UsageError(
                    f"The label {label[:60]!r} must be plain text of at most {LONGEST_LABEL} characters. "
                    "Give a short one, and the words as its prompt: label: {prompts: [some words]}."
                )
        return classes

    def _mqtt(self, mqtt: MqttSection) -> MqttPlan:
        filled, tls = {}, None
        typed = mqtt.password.get_secret_value() if mqtt.password else None
        for key, text in {"host": mqtt.host, "username": mqtt.username, "password": typed}.items():
            with self._faults.at("mqtt", key):
                filled[key] = text and self._fill(text)
        host, user, password = (filled.get(key) for key in ("host", "username", "password"))
        with self._faults.at("mqtt", "host"):
            if host and (set(host) & set("/@ ") or host.count(":") == 1):
                raise UsageError(
                    "Give the broker's name alone. Its port, username and password have keys of their own."
                )
        with self._faults.at("mqtt", "password"):
            if mqtt.password and not mqtt.username:
                raise UsageError("MQTT sends a password only with a username. Add that.")
        for key in ("prefix", "discovery_prefix"):
            with self._faults.at("mqtt", key):
                for level in (getattr(mqtt, key) or USUAL_PREFIX).split("/"):
                    check_name(level)
        with self._faults.at("mqtt", "prefix"):
            if (mqtt.prefix or USUAL_PREFIX) == mqtt.discovery_prefix:
                raise UsageError("This would share its status topic with Home Assistant. Choose another, such as bpre.")
        with self._faults.at("mqtt", "ca"):
            if bool(mqtt.ca or mqtt.certificate or mqtt.port == 8883) if mqtt.tls is None else mqtt.tls:
                tls = self._trusting(mqtt.ca)
        with self._faults.at("mqtt", "certificate"):
            if tls:
                self._load_identity(tls, mqtt.certificate, mqtt.key)
        return MqttPlan(mqtt, host or "", mqtt.port or (8883 if tls else 1883), (user, password) if user else None, tls)

    def _webhook(self, webhook: WebhookSection) -> WebhookPlan:
        url = self._fill(webhook.url.get_secret_value())
        headers = {name: self._fill(value.get_secret_value()).strip() for name, value in webhook.headers.items()}
        try:
            parts = httpx.URL(url)
            host = parts.raw_host.decode().encode("idna")  # as the resolver will, which raises for an empty part
            is_address = parts.scheme in ("http", "https") and host and (parts.port is None or 0 < parts.port < 65536)
        except (httpx.InvalidURL, UnicodeError):
            is_address = False
        if not is_address:
            raise UsageError("This must be an http:// or https:// address.")
        if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
            raise UsageError("A header's name and value must be ASCII, on one line.")
        if not all(HEADER_NAME.fullmatch(name) and name.lower() not in OWN_HEADERS for name in headers):
            raise UsageError("A header's name has no space or colon, and the body's length is set for you.")
        return WebhookPlan(url, headers, webhook, self._trusting(webhook.ca))

    def _trusting(self, authority: str | None) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=authority and locate(self._folder, authority))
        except OSError:
            raise UsageError(f"{locate(self._folder, authority or '')} is not a PEM file that can be read.") from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # home-made authorities seldom have every extension
        return context

    def _load_identity(self, context: ssl.SSLContext, certificate: str | None, key: str | None) -> None:
        try:
            if certificate or key:
                files = locate(self._folder, certificate or ""), key and locate(self._folder, key)
                context.load_cert_chain(*files, password="")  # or OpenSSL would ask for one on the terminal
        except OSError:
            raise UsageError("`certificate` and `key` must be PEM files that match, with no pass phrase.") from None

    def _fill(self, text: str) -> str:
        if missing := set(VARIABLE.findall(text)) - set(self._variables):
            raise UsageError(f"The environment variable {min(missing)} is not set. Set it, and start bpre again.")
        return VARIABLE.sub(lambda variable: self._variables[variable[1]], text)


def is_class_file(folder: Path, given: str) -> bool:
    """As against names with commas between them."""
    return given.lower().endswith(SUFFIXES) or os.path.isfile(locate(folder, given))  # noqa: PTH113


def locate(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path raises for a user that does not exist)


def class_mapping(given: Mapping[str, Any] | list[Any]) -> dict[str, Any]:
    """Each label with its wording, or None. A list may mix names with `label: wording`."""
    found: dict[str, Any] = {}
    for item in given if isinstance(given, list) else [given]:
        if not isinstance(item, str | dict):
            raise UsageError(
                "Each class must be a name, or label: {prompts: [some words]}. Quote one that begins with !."
            )
        for label, wording in item.items() if isinstance(item, dict) else [(item, None)]:
            if label in found:
                raise UsageError(f"The class {label!r} stands twice. Remove one, or rename it.")
            found[label] = None if is_empty(wording) else wording
    return found


def check_name(name: str) -> None:
    """A name is a part of an address and a level of a topic, as it was typed."""
    is_sound = 0 < len(name) <= LONGEST_NAME and _is_text(name) and name == name.strip()
    if not is_sound or set(name) & set("/+#") or name.startswith((".", "$")):
        raise UsageError(
            f"A name has 1 to {LONGEST_NAME} characters, none of / + #, and no . or $ at its start. Rename it."
        )


def _is_text(text: str) -> bool:
    return not any(unicodedata.category(letter) in NOT_TEXT for letter in text)


def _framing(region: RegionSection) -> Framing:
    if region.box is not None and (len(region.box) != 4 or max(region.box) > 1):
        raise UsageError(
            "A box is [x, y, width, height] as fractions of the frame: [0.5, 0, 0.5, 1] is the right half. "
            "Divide pixels by the frame's width and height."
        )
    return Framing(None if region.box in (None, [0, 0, 1, 1]) else tuple(region.box), region.fit)  # type: ignore[arg-type]
