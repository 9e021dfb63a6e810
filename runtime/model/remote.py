"""A bundle's encoders on a Triton server: which of them it has, and proving them again after each outage."""

import functools

from bpre.runtime.backends.triton.backend import RemoteGraph, Triton
from bpre.runtime.backends.triton.watch import WatchedGraph
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Bundle, Variant
from bpre.runtime.model.loading import OpenEncoder, encoder_file
from bpre.runtime.model.probes import probe


def served_variants(bundle: Bundle, kind: str, server: Triton) -> list[Variant]:
    if variants := [each for each in bundle.graphs if each.kind == kind and server.holds(encoder_file(bundle, each))]:
        return variants
    raise BpreError(
        f"The server {server.connection.address.shown} has no {kind} encoder of {bundle.folder} ready. Triton's log "
        "says if one failed to load. Give --model the client folder that `bpre export --triton` wrote with its models."
    )


def watched_graph(bundle: Bundle, variant: Variant, server: Triton) -> WatchedGraph:
    return WatchedGraph(functools.partial(_proven_remotely, bundle, variant, server))


def _proven_remotely(bundle: Bundle, variant: Variant, server: Triton) -> RemoteGraph:
    """In a batch too, as the server puts even a single frame in one with other clients' frames."""
    graph = RemoteGraph(server, encoder_file(bundle, variant))
    for batch in (1, len(bundle.probes()["pixels"])):
        if shortfall := probe(OpenEncoder(graph, variant, server), bundle, batch).shortfall(variant):
            raise server.connection.failure(f"is not used, as {shortfall}. Write its repository again")
    return graph
