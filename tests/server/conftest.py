from functools import partial

import pytest
from media import photo
from PIL import Image
from servers import jpeg
from sites import Broker, Served


@pytest.fixture(scope="session")
def views(photos):
    """What a camera may show."""
    named = {path.stem: path for path in photos}
    shown = {"open": photo(named["cat"]), "closed": photo(named["rocket"]), "other": photo(named["coffee"])}
    return shown | {"black": Image.new("RGB", shown["open"].size)}


@pytest.fixture(scope="session")
def pictures(views):
    return {name: jpeg(image) for name, image in views.items()}


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def served(tmp_path, tiny_bundle):
    """Call it with a site file's text."""
    return partial(Served, tmp_path, tiny_bundle)
