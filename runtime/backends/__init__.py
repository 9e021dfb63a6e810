"""Where graphs run: device memory, and opening a graph or an engine. Nothing here knows of bundles or methods."""
