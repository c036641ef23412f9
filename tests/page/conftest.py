import pytest

from tests.page.browsing import BROWSERS, launched
from tests.web.conftest import filed, start, taught  # noqa: F401
from tests.web.running import TOKEN


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request, tmp_path_factory):
    with launched(request.param, tmp_path_factory.mktemp("downloads")) as page:
        yield page


@pytest.fixture
def visit(browser, start):  # noqa: F811 (so that the page closes before its server)
    """visit(client, view) opens a server's link, and then that view."""

    def go(client, view=None, token=TOKEN, **size):
        page = browser.open(f"{client.base_url}/{f'#token={token}' if token else ''}", **size)
        if view:
            page.says("#version", "Version")
            page.go(view)
        return page

    yield go
    browser.close()
