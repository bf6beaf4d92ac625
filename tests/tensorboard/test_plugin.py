"""The routes, answered without a server."""

import pytest

from tests.release_1.server import answer, plugin_routes
from tests.release_3.write_fixtures import STORED

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    "asked",
    [
        "/epoch?run=grouped/train&epoch=1",  # which `every` passed over
        "/epoch?run=grouped/train&epoch=99",
        "/epoch?run=deleted&epoch=0",
        "/run?run=deleted",
        "/against?run=deleted",
    ],
)
def test_a_record_that_does_not_exist_is_null(asked):
    assert answer(plugin_routes(STORED / "logs"), asked) is None
