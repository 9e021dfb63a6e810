"""The site's figures for Prometheus. They are read when asked for, so counting costs a frame nothing."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from bpre.runtime.learning.learner import UNKNOWN
from bpre.runtime.pipeline.reports import Counts
from bpre.server.editor import Editor
from bpre.server.site import Site

COUNTERS = {  # each field of Counts, with its metric and meaning
    "answered": ("bpre_frames", "Frames answered, counted once for each region."),
    "still": ("bpre_frames_skipped", "Of those, the ones that were answered without the encoder."),
    "blank": ("bpre_frames_blank", "Of those, the ones that showed nothing."),
    "bad": ("bpre_frames_bad", "Frames that could not be read, and lost connections."),
    "dropped": ("bpre_frames_dropped", "Frames that a newer one replaced before their turn."),
    "reconnects": ("bpre_camera_reconnects", "Times that the camera came back."),
}


class SiteCollector:
    def __init__(self, site: Site, editor: Editor) -> None:
        self._site, self._editor = site, editor

    def collect(self) -> Iterator[Metric]:
        yield from self._cameras()
        yield from self._regions()
        outlets = self._site.outlets
        yield GaugeMetricFamily("bpre_site_file_ok", "0 while the site file has a fault.", not self._editor.fault)
        yield GaugeMetricFamily("bpre_disk_ok", "0 while the history's disk is full.", self._site.has_disk_room)
        yield GaugeMetricFamily("bpre_device_ok", "0 while Triton is away.", not self._site.model.outage)
        if bridge := outlets.bridge:
            yield GaugeMetricFamily("bpre_mqtt_ok", "0 while the broker is away.", not bridge.connection.trouble)
        if webhook := outlets.webhook:
            yield GaugeMetricFamily("bpre_webhook_ok", "0 while an event waits to be sent again.", not webhook.trouble)

    def _cameras(self) -> Iterator[Metric]:
        counters = {field: CounterMetricFamily(*about, labels=["camera"]) for field, about in COUNTERS.items()}
        up = GaugeMetricFamily("bpre_camera_up", "0 while the camera is down.", labels=["camera"])
        age = GaugeMetricFamily("bpre_camera_last_frame_age_seconds", "Since its last frame.", labels=["camera"])
        stages = SummaryMetricFamily("bpre_stage_seconds", "Time in each stage.", labels=["camera", "stage"])
        for name, camera in self._site.cameras.items():
            watched = camera.watched
            counts = watched.counts() if watched else Counts()
            for field, counter in counters.items():
                counter.add_metric([name], getattr(counts, field))
            up.add_metric([name], not camera.why_down())
            age.add_metric([name], camera.frame_age)
            for stage, (runs, seconds) in watched.stage_times.totals.items() if watched else ():
                stages.add_metric([name, stage], runs, seconds)
        yield from (*counters.values(), up, age, stages)

    def _regions(self) -> Iterator[Metric]:
        keys = ["camera", "region"]
        labels = GaugeMetricFamily("bpre_region_label", "1 for the label that holds.", labels=[*keys, "label"])
        examples = GaugeMetricFamily("bpre_region_examples", "Examples that it has been taught.", labels=keys)
        for region in self._site.roster.regions:
            holds, learner = region.tracker.state.label, region.region.learner
            for label in dict.fromkeys((*learner.names, UNKNOWN)):
                labels.add_metric([*region.key, label], label == holds)
            examples.add_metric(region.key, len(learner.examples))
        yield from (labels, examples)


def site_registry(site: Site, editor: Editor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(SiteCollector(site, editor))
    ProcessCollector(registry=registry)
    return registry
