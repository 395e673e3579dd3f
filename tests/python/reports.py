"""What the tests of `headrace log`, `profile` and `hotspots` share."""

import contextlib
import json
import shutil
import subprocess

import pytest

MARKUP = "</script><img src=x onerror=alert(1)><!--&amp;"


def headrace(*words, status=0, **options):
    result = subprocess.run(
        ["headrace", *map(str, words)], capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stderr
    return result


def log_report(*paths, **options):
    return json.loads(headrace("log", "--json", *paths, **options).stdout)


def by_name(rows, key="name"):
    return {row[key]: row for row in rows}


@contextlib.contextmanager
def opened(path):
    """The page in headless Chromium. It must fetch nothing and have no error."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    if program is None:
        pytest.skip("Chromium is not installed")
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert problems == []
        yield page
        assert page.locator("img").count() == 0
        browser.close()
    assert problems == []
    assert requests == [path.as_uri()]
