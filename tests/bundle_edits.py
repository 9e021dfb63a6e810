"""Copies of a bundle that differ from it in one way, and are still whole by their manifest."""

import dataclasses
import shutil

from bpre.runtime.model.bundle import MANIFEST, Bundle
from bpre.runtime.storage import hash_file


def edit_weights(source, folder, file, change):
    """Pass the bytes of one graph's weights through `change`."""
    bundle = Bundle.open(shutil.copytree(source, folder))
    path = folder / next(graph.data or file for graph in bundle.graphs if graph.file == file)
    path.write_bytes(change(path.read_bytes()))
    return _rewrite(bundle, hashes={**bundle.hashes, path.name: hash_file(path)})


def edit_graphs(source, folder, change):
    """Pass each of the manifest's variants through `change`."""
    bundle = Bundle.open(shutil.copytree(source, folder))
    return _rewrite(bundle, graphs=tuple(map(change, bundle.graphs)))


def edit_manifest(source, folder, **fields):
    return _rewrite(Bundle.open(shutil.copytree(source, folder)), **fields)


def _rewrite(bundle, **fields):
    (bundle.folder / MANIFEST).write_bytes(dataclasses.replace(bundle, **fields).manifest())
    return Bundle.open(bundle.folder)
