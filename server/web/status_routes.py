"""Routes that tell how the site is doing."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import generate_latest

from bpre import __version__
from bpre.server.editor import Editor
from bpre.server.metrics import site_registry
from bpre.server.site import Site
from bpre.server.web.replies import SiteReply

METRICS_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def status_routes(site: Site, editor: Editor) -> APIRouter:
    routes, registry = APIRouter(tags=["status"]), site_registry(site, editor)

    @routes.get("/healthz", openapi_extra={"security": [{}]})
    @routes.head("/healthz", include_in_schema=False)
    async def health() -> Response:
        """503 when the pipeline is stuck. A camera that is down does not count. It needs no token."""
        return JSONResponse({"error": "The pipeline is stuck."}, 503) if site.is_stuck else JSONResponse({"ok": True})

    @routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=METRICS_FORMAT)

    @routes.get("/api/site")
    async def get_site(request: Request) -> SiteReply:
        bridge, webhook = site.outlets.bridge, site.outlets.webhook
        outage = site.model.outage
        troubles = {
            "device": outage and outage.reason,
            "file": editor.fault,
            "disk": None if site.has_disk_room else "the disk is full",
            "mqtt": bridge and bridge.connection.trouble,
            "webhook": webhook and webhook.trouble,
        }
        return SiteReply(
            version=__version__,
            model=site.model.bundle.backbone,
            device=site.model.backend.name,
            mqtt_prefix=bridge.claim.prefix if bridge else None,
            role=request.state.role,
            revision=editor.edition.revision,
            troubles={part: trouble for part, trouble in troubles.items() if trouble},
        )

    return routes
