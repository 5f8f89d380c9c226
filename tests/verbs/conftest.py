import pytest

from tests.support.server import serving


@pytest.fixture(params=["cold", "served"])
def wrapper(request, wrapper):
    """Each test of a verb runs both ways."""
    if request.param == "cold":
        yield wrapper
    else:
        with serving(wrapper) as wrapper.server:
            yield wrapper
