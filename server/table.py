"""Events as CSV that opens rightly in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from datetime import datetime, timezone, tzinfo

from bpre.runtime.classes.cells import as_text
from bpre.server.states import Event

HEADING = "\ufeffid,camera,region,label,previous,since,score,cause\r\n"  # the mark tells Excel that it is UTF-8


def as_csv(events: Iterable[Event], zone: tzinfo | None) -> str:
    """With no `zone`, times are this machine's."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    for event in events:
        since = datetime.fromtimestamp(event.since, timezone.utc).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S")
        names = map(as_text, (event.camera, event.region, event.label, event.previous or ""))
        writer.writerow([event.id, *names, since, event.score, event.cause])
    return text.getvalue()
