"""The phone page in Chromium, with a faked position and microphone. What it says is checked at the nodes."""

import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from dense.cli.enrolment.addresses import phone_page
from tests.browser import chromium_path, watched_page
from tests.nodes import Cluster, graph, wait_for
from tests.web.served import crowd

HERE = {"latitude": 52.5, "longitude": 13.4}
MARKUP = "<img src=x onerror=alert(1)>"
STUDY = f"study: {{name: '{MARKUP}', run_by: '{MARKUP}', purpose: '{MARKUP}', contact: noise@example.org}}"
SOUND = (
    "sample: {use: k-sampling, input: events, sensor: sound_db, k: 13}\n"
    "  noise: {use: weighted-aggregate, input: sample, field: sound_db}"
)
LIMITS = {"expires": "1h", "limit": 1, "per_minute": 1}
FAKES = """
    window.microphones = [];
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        if (window.noMicrophone) throw new DOMException("", "NotReadableError");
        microphones.push(await open(wanted));
        return microphones.at(-1);
    };
    window.setHidden = (value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    };
"""


@pytest.fixture(scope="module")
def chromium(browser, tmp_path_factory):
    """One whose microphone hears a tone at a tenth of full scale, which is 23 dB below it."""
    tone = tmp_path_factory.mktemp("sound") / "tone.wav"
    with wave.open(str(tone), "wb") as file:
        file.setparams((1, 2, 48_000, 0, "NONE", ""))
        file.writeframes((3277 * np.sin(np.arange(480_000) * 2 * np.pi / 48)).astype("<i2").tobytes())
    program = chromium_path()
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={tone}"]
    with browser.browser_type.launch(executable_path=program, args=flags) as launched:
        yield launched


@contextmanager
def phone_at(chromium, address, *, heartbeat_s=0.5, script="", permissions=("geolocation", "microphone")):
    """A phone that has opened an address. Its calls may fail, but it may break no policy and raise no error."""
    options = {"viewport": {"width": 375, "height": 700}, "geolocation": HERE, "permissions": list(permissions)}
    with watched_page(chromium, **options) as page:
        page.context.add_init_script(FAKES + script)
        page.goto(f"{address}&heartbeat={heartbeat_s}")
        yield page
        failed_calls = ("Failed to load resource", "WebSocket connection to")
        page.problems[:] = [problem for problem in page.problems if not problem.startswith(failed_calls)]


class ThreadedCluster(Cluster):
    """Makes its calls on another thread, since Playwright has this one's event loop."""

    def call(self, *arguments, **options):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(super().call, *arguments, **options).result()


def until(page, condition):
    """Wait while the page runs. Its calls pass through Playwright, and stand still during a plain sleep."""
    return wait_for(condition, sleep=lambda seconds: page.wait_for_timeout(1000 * seconds))


def submit(nodes, *, period="300ms", more="", top=""):
    text = graph("phones", clock="wall", period=period, ttl="10m", top=f"grace: 50ms\n{STUDY}\n{top}", more=more)
    nodes.call("POST", "/v1/apps", {"graph": text.replace("gps-ingest", "gps-ingest, ids: keep")})
    if more:
        nodes.call("POST", "/v1/fixes/phones?requests=no", crowd())


def own_link(node):
    return phone_page(node.url, "phones", token=node.token("device", stream="phones", id="me"))


def stream(nodes):
    return nodes.call("GET", "/v1/status")["streams"][0]


def levels(nodes):
    return [row["value"] for row in nodes.call("GET", "/v1/apps/phones/estimates")]


def members(nodes):
    events = [feature["id"] for feature in nodes.call("GET", "/v1/apps/phones/events")["features"]]
    lists = [nodes.call("GET", f"/v1/apps/phones/events/{event}/members")["members"] for event in events]
    return {member["id"] for listed in lists for member in listed}


def is_asked(page, nodes):
    before = len(levels(nodes))
    return until(page, lambda: levels(nodes)[before + 1 :])


def latest(nodes):
    return nodes.call("GET", "/v1/apps/phones/periods/latest")


def next_period(page, nodes):
    last_us = latest(nodes)["end_us"]
    return until(page, lambda: (period := latest(nodes))["end_us"] > last_us and period)


def says(page, headline):
    expect(page.locator("#state")).to_have_text(headline, timeout=60_000)


def press(page, name):
    page.get_by_role("button", name=name).click()


def start(page, sound=False):
    if sound:
        page.get_by_role("checkbox").check()
    press(page, "Start sharing")
    says(page, "Sharing")


def test_a_person_joins_is_counted_and_asked_reloads_loses_the_node_stops_and_is_forgotten(chromium, tmp_path):
    with ThreadedCluster(tmp_path).start(3) as cluster:
        submit(cluster, period="2s", more=SOUND)
        home = cluster.nodes[0]
        link = cluster.call("POST", "/v1/links/phones", LIMITS, node=home)["token"]

        def joined():
            return cluster.call("GET", "/v1/links/phones")[0]["joined"]

        with phone_at(chromium, phone_page(home.url, "phones", join=link), heartbeat_s=30) as page:
            says(page, "Not sharing")
            for words in (f"Run by {MARKUP}", "noise@example.org", "counts for 10 minutes", "kept for 30 days"):
                expect(page.locator("main")).to_contain_text(words)
            expect(page.get_by_role("checkbox")).not_to_be_checked()
            assert link not in page.url and page.title() == MARKUP
            assert (joined(), stream(cluster)["received"], page.evaluate("microphones.length")) == (0, 12, 0)

            start(page, sound=True)
            assert joined() == 1 and until(page, lambda: stream(cluster)["online"] == 13)
            assert is_asked(page, cluster)[0] == pytest.approx(77, abs=1)
            page.wait_for_function("() => microphones.length > 1 && !microphones.some((each) => each.active)")

            code = page.locator("#code").inner_text()
            page.reload()
            says(page, "Sharing")
            expect(page.get_by_role("checkbox")).to_be_checked()
            assert is_asked(page, cluster) and (joined(), stream(cluster)["online"]) == (1, 13)

            page.evaluate("() => navigator.serviceWorker.ready.then(() => {})")
            home.kill()
            assert is_asked(page, cluster)
            page.reload()
            says(page, "Sharing")
            assert page.locator("#code").inner_text() == code

            press(page, "Stop sharing")
            says(page, "Not sharing")
            until(page, lambda: stream(cluster)["online"] == 12)
            opened = page.evaluate("microphones.length")
            assert next_period(page, cluster)["chosen"] == 12
            assert page.evaluate("microphones.length") == opened

            assert code in members(cluster)
            press(page, "Delete my data")
            press(page, "Yes, delete it")
            says(page, "Deleting your data")
            assert until(page, lambda: cluster.status()["erasing"] and members(cluster) == set(crowd()["id"]))
            expect(page.locator("#state")).to_have_text("Deleting your data")  # one node is still away
            home.start()
            says(page, "Your data is deleted")
            assert until(page, lambda: not cluster.status()["erasing"]) and page.evaluate("localStorage.length") == 0


def test_it_says_sharing_only_while_it_is_counted(chromium, node):
    submit(node)
    with phone_at(chromium, own_link(node)) as page:
        start(page)
        expect(page.get_by_role("checkbox")).to_be_hidden()
        assert until(page, lambda: node.stream()["online"] == 1)
        page.context.set_geolocation(HERE | {"accuracy": 3000})
        says(page, "Your position is too rough")
        page.context.set_geolocation(None)
        says(page, "Looking for your position")
        page.context.set_geolocation(HERE)
        says(page, "Sharing")

        page.context.route("**/v1/**", lambda route: route.abort())
        says(page, "No connection")
        for step in (1, 2, 3):
            page.context.set_geolocation(HERE | {"latitude": 52.5 + step / 100})
            page.wait_for_function("(lat) => Object.values(sessionStorage)[0].includes(lat)", arg=f"52.5{step}")
        page.reload()
        with page.expect_response(lambda response: "/fixes/" in response.url and response.ok) as answered:
            page.context.unroute("**/v1/**")
        assert {round(fix["lat"], 2) for fix in answered.value.request.post_data_json} >= {52.51, 52.52, 52.53}

        node.call("DELETE", "/v1/apps/phones")
        says(page, "This study has ended")
        submit(node)
        says(page, "Sharing")
        assert until(page, lambda: node.stream()["online"] == 1)

        node.call("POST", "/v1/revocations", {"role": "device", "stream": "phones", "id": "me"})
        says(page, "You are no longer in this study")
        until(page, lambda: node.stream()["online"] == 0)


@pytest.mark.parametrize("error_ms", [-600_000, 240_000])
def test_the_phones_clock_may_be_wrong_and_be_corrected(chromium, node, error_ms):
    submit(node)
    script = f"window.errorMs = {error_ms}; const now = Date.now; Date.now = () => now() + errorMs;"
    with phone_at(chromium, own_link(node), script=script) as page:
        start(page)
        page.evaluate("errorMs = 0")
        press(page, "Stop sharing")
        says(page, "Not sharing")
        until(page, lambda: node.stream()["online"] == 0)
        start(page)
    assert node.stream()["dropped"] == {}


def test_it_stops_and_asks_again_when_the_study_wants_more_but_not_when_less(chromium, node):
    submit(node)
    with phone_at(chromium, own_link(node)) as page:
        start(page)
        submit(node, top="keep: 7d")
        expect(page.locator("#sections")).to_contain_text("kept for 7 days")
        says(page, "Sharing")
        submit(node, top="keep: 90d")
        says(page, "The study has changed")
        expect(page.locator("mark").last).to_contain_text("kept for 90 days")
        until(page, lambda: node.stream()["online"] == 0)
        page.reload()
        says(page, "The study has changed")
        start(page)


def test_sound_is_sent_only_from_where_the_phone_was_chosen_and_a_second_tab_takes_nothing_away(chromium, node):
    submit(node, period="1500ms", more=SOUND)
    with phone_at(chromium, own_link(node)) as page:
        start(page, sound=True)
        second = page.context.new_page()
        second.goto(f"{node.url}/phone")
        says(second, "Sharing")
        until(page, lambda: node.services.quotas.sockets.held == 2)
        press(second, "Stop sharing")
        says(second, "Sharing in another tab")
        second.close()
        assert is_asked(page, node)

        page.evaluate("setHidden(true)")
        until(page, lambda: node.services.quotas.sockets.held == 0)
        opened = page.evaluate("microphones.length")
        page.context.set_geolocation(HERE | {"latitude": 52.54})
        assert next_period(page, node)["chosen"] == 1  # only the phone can be asked
        page.evaluate("setHidden(false)")
        until(page, lambda: latest(node)["chosen"] == 12)
        assert page.evaluate("microphones.length") == opened

        page.evaluate("window.noMicrophone = true")
        page.context.set_geolocation(HERE)
        expect(page.locator("#heard")).to_contain_text("only your position is shared")
        expect(page.get_by_role("checkbox")).not_to_be_checked()


def test_it_explains_each_link_that_cannot_be_used(chromium, node):
    link = node.call("POST", "/v1/links/phones", LIMITS)["token"]
    with phone_at(chromium, poster := phone_page(node.url, "phones", join=link), permissions=()) as page:
        says(page, "This study is not running")
        submit(node)
        press(page, "Start sharing")
        says(page, "Your location is blocked")
        node.call("POST", "/v1/join/phones", {}, token=link)
        page.context.grant_permissions(["geolocation"])
        press(page, "Start sharing")
        says(page, "The study is full")
        page.goto(phone_page(node.url, "phones", token=node.token("gateway", stream="phones")))
        says(page, "This link is not meant for one phone")
        node.call("POST", "/v1/revocations", {"token": link})
        page.goto(poster)
        says(page, "This link no longer works")
        page.goto(f"{node.url}/phone#stream=other")
        says(page, "You need a link to take part")
        expect(page.get_by_role("button")).to_have_count(0)
    assert node.stream()["received"] == 0
