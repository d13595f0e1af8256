import pytest

from browser import inspecting


@pytest.fixture
async def web(site):
    async with inspecting(site.url, timezone_id="Europe/Berlin", locale="en-GB") as inspector:
        yield inspector
