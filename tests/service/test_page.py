import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import pytest
from playwright.sync_api import expect, sync_playwright

from orbitrt.benchmarks.campaign.trial import filming
from tests.support.boards import write_files

HWMON = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def other_site(folder):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}/"
        finally:
            site.shutdown()


def test_the_page_shows_the_picture_boxes_power_and_faults(
    browser, launch, controls, frame, boxes, tmp_path
):
    rails = {"in1_label": "VDD_IN", "in1_input": "5000", "curr1_input": "1500"}
    write_files(controls / HWMON, rails)
    (tmp_path / "token").write_text("0123456789abcdef")
    ring = tmp_path / "<img src=x onerror=alert(1)>"
    service = launch(f'sources.open = ["ring:{ring}"]\nhttp.token_file = "{tmp_path}/token"')
    page, addresses = browser.new_page(), set()
    page.on("request", lambda request: addresses.add(request.url.split("/")[2][:15]))
    page.goto(f"http://127.0.0.1:{service.port}/")
    expect(page.locator("#state")).to_have_text("needs the token")
    page.fill("#token", "0123456789abcdef")
    page.click("button")
    with filming(ring, [cv2.resize(frame, (640, 480))], 0.1):
        expect(page.locator("#state")).to_have_text("ok")
        expect(page.locator("#caption")).to_contain_text(f"{len(boxes(frame))} found")
        expect(page.locator("#latency")).to_contain_text("p99")
        expect(page.locator("#power")).to_contain_text("7.5 W")
        box_colours = page.evaluate(
            """() => { const c = document.getElementById("picture"), seen = new Set();
            const p = c.getContext("2d").getImageData(0, 0, c.width, c.height).data;
            for (let i = 0; i < p.length; i += 4) seen.add(p.slice(i, i + 3).join());
            return ["60,220,80", "255,170,40"].filter((each) => seen.has(each)).length }"""
        )
        assert box_colours == len({box["class"] for box in boxes(frame)})
    expect(page.locator("#troubles")).to_contain_text(str(ring))
    expect(page.locator("#picture")).to_have_class("stale")
    assert page.locator("img").count() == 0
    assert {a for a in addresses if a.startswith("127")} == {f"127.0.0.1:{service.port}"}
    service.process.terminate()
    expect(page.locator("#state")).to_have_text("no contact")


def test_another_origin_can_neither_read_nor_command(browser, service, tmp_path):
    page, target, statuses = browser.new_page(), f"http://127.0.0.1:{service.port}", []
    with other_site(tmp_path) as address:
        page.goto(address)
        page.on("response", lambda response: statuses.append(response.status))
        read = page.evaluate("(at) => fetch(at + '/status').then(() => true, () => false)", target)
        page.evaluate("(at) => fetch(at + '/reload', {method: 'POST', mode: 'no-cors'})", target)
    assert not read and 403 in statuses and 200 not in statuses
