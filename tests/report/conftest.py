import pytest


@pytest.fixture
def open_page(chromium):
    """Opens a report. The test fails if it logs, throws, fetches anything or runs a message."""
    pages, faults = [], []

    def open_it(path, width=1280, **options):
        page = chromium.new_page(viewport={"width": width, "height": 800}, **options)
        page.set_default_timeout(20_000)
        pages.append(page)
        address = path.as_uri()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda asked: asked.url == address or faults.append(asked.url))
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_it
    for page in pages:
        assert page.evaluate("window.hacked") is None
        assert page.locator("img, iframe").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
    assert faults == []
