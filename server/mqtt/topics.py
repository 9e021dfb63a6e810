"""The topics of a site."""

from dataclasses import dataclass

from bpre.server.states import RegionKey

ONLINE, OFFLINE = b"online", b"offline"
RETAINED = ("state", "attributes", "picture")  # under each region


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def status(self) -> str:
        return f"{self.prefix}/status"

    @property
    def claim(self) -> str:
        return f"{self.prefix}/claim"

    def availability(self, camera: str) -> str:
        return f"{self.prefix}/{camera}/availability"

    def of(self, key: RegionKey, leaf: str) -> str:
        return f"{self.prefix}/{key.camera}/{key.region}/{leaf}"
