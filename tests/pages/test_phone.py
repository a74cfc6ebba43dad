import shutil
import wave

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import watched_page
from tests.nodes import graph, wait_for
from tests.web.served import crowd
from tests.web.test_requests import LIVE

HERE = {"latitude": 52.5, "longitude": 13.4}


@pytest.fixture(scope="module")
def chromium(browser, tmp_path_factory):
    """One whose microphone hears a tone at a tenth of full scale, which is 23 dB below it."""
    tone = tmp_path_factory.mktemp("sound") / "tone.wav"
    with wave.open(str(tone), "wb") as file:
        file.setparams((1, 2, 48_000, 0, "NONE", ""))
        file.writeframes((3277 * np.sin(np.arange(480_000) * 2 * np.pi / 48)).astype("<i2").tobytes())
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={tone}"]
    with browser.browser_type.launch(executable_path=program, args=flags) as launched:
        yield launched


def visit(page, node, token=None):
    page.goto(
        f"{node.url}/phone#stream=phones&token={token or node.token('device', stream='phones', id='me')}&heartbeat=0.3"
    )


def shown(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def test_it_sends_nothing_until_told_then_stays_present_and_answers_with_the_sound_level(chromium, node):
    node.call("POST", "/v1/apps", {"graph": graph("phones", **LIVE | {"period": "2s"})})
    with watched_page(chromium, geolocation=HERE, permissions=["geolocation", "microphone"]) as page:
        visit(page, node)
        expect(page.locator("#where")).to_contain_text("phones at 127.0.0.1")
        assert "token" not in page.url and node.stream()["received"] == 0
        node.call("POST", "/v1/fixes/phones?requests=no", crowd())
        with page.expect_websocket() as opened:
            page.get_by_role("button", name="Start sharing").click()
        opened.value.wait_for_event("framesent", lambda frame: '"heartbeat":true' in frame)
        page.context.set_geolocation(HERE | {"latitude": 52.50002})
        expect(shown(page, "Skipped as unchanged")).not_to_have_text("0")
        expect(shown(page, "Last level, uncalibrated")).to_have_text("77 dB", timeout=60_000)
        wait_for(lambda: [row for row in node.call("GET", "/v1/apps/phones/estimates") if abs(row["value"] - 77) < 0.5])
        page.get_by_role("button", name="Stop sharing").click()
        wait_for(lambda: node.services.quotas.sockets.held == 0)
        expect(page.locator("#state")).to_have_text("Not sharing")


def test_without_a_microphone_it_uses_http_and_holds_fixes_while_offline(chromium, node):
    node.call("POST", "/v1/apps", {"graph": graph("phones")})
    with watched_page(chromium, geolocation=HERE, permissions=["geolocation"]) as page:
        visit(page, node, token := node.token("device", stream="phones", id="me"))
        with page.expect_request("**/v1/fixes/phones?requests=no"):
            page.get_by_role("button", name="Start sharing").click()
        expect(page.locator("#problem")).to_contain_text("only your position is shared")
        expect(page.locator("#state")).to_have_text("Sharing")

        page.context.set_offline(True)
        expect(page.locator("#state")).to_have_text("Trying again")
        for step in range(1, 4):
            waiting = shown(page, "Waiting").inner_text()
            page.context.set_geolocation(HERE | {"latitude": 52.5 + step / 100})
            expect(shown(page, "Waiting")).not_to_have_text(waiting)
        with page.expect_response(lambda response: response.ok) as answered:
            page.context.set_offline(False)
        assert {round(fix.get("lat", 0), 2) for fix in answered.value.request.post_data_json} >= {52.51, 52.52, 52.53}

        node.call("POST", "/v1/revocations", {"token": token})
        expect(page.locator("#problem")).to_have_text("This token has been revoked.")
        expect(page.locator("#state")).to_have_text("Not sharing")
        assert all("Failed to load resource" in problem for problem in page.problems)
        page.problems.clear()

        page.context.clear_permissions()
        page.context.grant_permissions([])
        page.get_by_role("button", name="Start sharing").click()
        expect(page.locator("#problem")).to_contain_text("may not use your location")
        page.goto(f"{node.url}/phone#stream=%3Cb%3Ex")
        expect(page.locator("#where")).to_contain_text("<b>x at")
        expect(page.get_by_role("button")).to_be_disabled()


def test_a_phone_with_a_slow_clock_takes_the_nodes_and_states_its_accuracy(chromium, node):
    node.call("POST", "/v1/apps", {"graph": graph("phones", clock="wall", period="200ms", top="grace: 50ms")})
    with watched_page(chromium, geolocation=HERE, permissions=["geolocation"]) as page:
        page.add_init_script(
            """const now = Date.now;
            Date.now = () => now() - 3_600_000;
            const coords = { latitude: 52.5, longitude: 13.4, speed: null, accuracy: 3000 };
            navigator.geolocation.watchPosition = (tell) => setTimeout(tell, 0, { coords, timestamp: Date.now() });"""
        )
        visit(page, node)
        page.get_by_role("button", name="Start sharing").click()
        expect(shown(page, "Reports sent")).not_to_have_text("0")
        wait_for(lambda: node.stream()["inaccurate"])
        assert (node.stream()["online"], node.stream()["dropped"]) == (1, {"expired": 1})
