"""The dashboard as its operator and its viewers meet it."""

import re
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect

import dense.web
from dense.results.report import bundle
from dense.simulate import live
from dense.simulate.live import Evening
from tests import viewer
from tests.browser import watched_page
from tests.nodes import graph, wait_for
from tests.pages.replayed import replay, sampling_graph
from tests.web.served import crowd

MARKUP = "<img src=x onerror=alert(1)>"
MODULES = Path(dense.web.__file__).with_name("assets") / "dashboard"
NOON_S = 1_714_996_800


def forgive_failed_requests(page):
    page.close()
    assert all("Failed to load resource" in problem for problem in page.problems), page.problems
    page.problems.clear()


@pytest.fixture
def city(node):
    """A small city, standing still, that reports and answers until the returned future is cancelled."""
    city = Evening(devices=500)
    text = re.sub(r"places: .*routine\}", "routine: false}", live.GRAPH).replace("period: 2s", "period: 1s")
    node.call("POST", "/v1/apps", {"graph": text.replace("ttl: 10s", "ttl: 10m, ids: keep")})
    token = node.token("gateway", stream="city")
    driving = node.spawn(live.drive(city, lambda: city.time_us(0), [node.url], token, every_s=1))
    yield driving
    driving.cancel()


def gatherings(lat=52.5):
    """Fixes of three crowds in an hour. Two are at one place, and the other walks, and is missed in one period."""
    spans = [(lat, 12, [0, 1]), (lat + 0.05, 9, [1, 2, 4]), (lat, 7, [58, 59])]
    rows = [
        (f"{size}-{n}", NOON_S + 60 * period + 30, north + n * 1e-5, 13.4 + 3e-4 * period * (size == 9), float(size))
        for north, size, periods in spans
        for period in periods
        for n in range(size)
    ]
    return pl.DataFrame(rows, ["id", "time", "lat", "lon", "speed"], orient="row")


def test_it_shows_the_loop_and_is_live_only_while_that_is_true(page, node, city):
    node.call("POST", "/v1/fixes/city", [{"id": "a", "lat": 91, "lon": 0}])
    page.clock.install()
    page.goto(f"{node.url}/#token={node.token('operator')}")
    row, state = page.locator(".row").first, page.locator("#state")
    expect(row).to_contain_text(re.compile(r"9\d\.\d\s*sound_db, energy mean\s*from \d+ of 1\d\d"))
    assert "token" not in page.url
    expect(page.locator("#tiles")).to_contain_text(
        re.compile(r"Devices online(49\d|500).*Readings saved[1-9].* of all")
    )
    expect(page.locator("#apps")).to_contain_text(re.compile(r"city\d+.+ms of 1 s"))
    expect(page.locator("#flow li", has_text="gps-ingest")).to_contain_text(re.compile(r"\d\d\d fixes/s"))
    expect(page.locator("#stream")).to_contain_text("A position that is not on Earth")
    expect(page.locator("#nodes")).to_contain_text(f"{node.services.peer.id}leader")
    expect(page.locator("#map .backdrop canvas").first).to_be_attached()

    row.press("Enter")
    expect(page.locator(".open .uplot")).to_have_count(2)
    page.get_by_role("button", name="Members").click()
    expect(page.locator(".members td").first).to_be_visible()
    there = node.call("GET", f"/v1/apps/city/events/{page.locator('.open .row').get_attribute('value')}")["properties"]
    node.call("POST", "/v1/fixes/city?requests=no", {"id": "latecomer", "lat": there["lat"], "lon": there["lon"]})
    expect(page.locator(".members")).to_contain_text("latecomer")
    page.get_by_label("Previous period").click()
    expect(state).to_have_text("History")
    page.get_by_role("button", name="Now", exact=True).click()
    expect(state).to_have_text("Live")

    held = []  # a frozen node takes requests and answers none
    page.route("**/v1/status", lambda route: held.append(route))
    wait_for(lambda: page.wait_for_timeout(10) or held)
    page.clock.fast_forward(2000)
    assert state.inner_text() == "Stale"
    page.unroute_all(behavior="ignoreErrors")
    expect(state).to_have_text("Live")

    leaderless = node.call("GET", "/v1/status") | {"problem": "No leader.", "streams": [], "apps": []}
    page.route("**/v1/status", lambda route: route.fulfill(json=leaderless))
    expect(page.locator("#alerts")).to_have_text("No leader.")
    assert state.inner_text() == "Stale"
    expect(page.locator("#nodes")).to_contain_text("no leader")
    page.unroute_all(behavior="ignoreErrors")

    page.locator(".open .row").focus()
    node.stop()
    expect(page.locator("#alerts")).to_contain_text("Trying again")
    expect(state).to_have_text("Stale")
    node.start()
    expect(state).to_have_text("Live")
    expect(page.locator(".open .row")).to_be_focused()

    city.cancel()
    node.call("DELETE", "/v1/apps/city")
    expect(state).to_contain_text("Stopped")
    expect(page.locator("#alerts")).to_contain_text("city is stopped")
    page.reload()
    expect(page.locator(".open .uplot")).to_have_count(2)
    forgive_failed_requests(page)


def test_after_a_restart_every_event_of_a_replay_is_reached_and_its_link_opens_on_a_phone(browser, page, node):
    node.call("POST", "/v1/apps", {"graph": sampling_graph("constructor", MARKUP, ttl="1m")})
    replay(node.call, "constructor", gatherings(), 60, MARKUP)
    node.call("POST", "/v1/complete/constructor", {"until_us": (NOON_S + 3720) * 10**6})
    wait_for(lambda: len(node.call("GET", "/v1/apps/constructor/estimates")) == 7)
    node.stop()
    node.start()
    events = {one["id"]: one["properties"] for one in node.call("GET", "/v1/apps/constructor/events")["features"]}
    viewer.visit(page, f"{node.url}/#token={node.token('operator')}")
    expect(page.locator("#found")).to_have_text("3 events at 2 places")
    expect(page.locator("#state")).to_have_text("Replay, incomplete")
    expect(page.locator("#notes")).to_contain_text("came after their periods")  # as the devices asked for requests
    assert sorted(viewer.listed(page)) == sorted(events) == sorted(row["id"] for row in viewer.downloaded(page))
    viewer.tab_to(page, ".row")
    page.keyboard.press("Home")
    for key in ([], ["ArrowDown"] * 2, ["ArrowDown"]):
        for press in [*key, "Enter"]:
            page.keyboard.press(press)
        event = events.pop(page.evaluate("document.activeElement.value"))
        expect(page.locator(".open .estimate")).to_contain_text(f"{event['peak_size']}.0{MARKUP}, mean")
        expect(page.locator(".open .uplot")).to_have_count(2)
        assert event["id"] in viewer.on_map(viewer.settled(page))
    assert not events and page.locator("img").count() == 0

    page.get_by_label("Next period").press("Enter")
    page.locator("#filters summary").press("Enter")
    page.get_by_label("From").fill("2024-05-06")
    link, shown = viewer.copied_link(viewer.settled(page)), viewer.what_is_shown(page)
    assert "token" not in link and "with 1 break" in shown[0]
    page.get_by_role("button", name="Members").press("Enter")
    expect(page.locator(".members td:first-child")).to_have_text([f"9-{n}" for n in range(9)])
    expect(page.locator(".members")).to_be_in_viewport(ratio=0.9)
    page.get_by_role("button", name="Mute this place").press("Enter")
    expect(page.locator(".open .tag")).to_have_text("muted")
    assert [mute["event"] for mute in node.call("GET", "/v1/apps/constructor/mutes")] == [event["id"]]
    page.get_by_role("button", name="Unmute").press("Enter")
    expect(page.locator(".tag")).to_have_count(0)

    with watched_page(browser, **viewer.PHONE) as phone:
        phone.goto(link)
        for token in ("wrong", node.token("operator")):
            expect(phone.get_by_label("Paste a token")).to_be_focused()
            phone.keyboard.insert_text(token)
            phone.keyboard.press("Enter")
            expect(phone.locator("#refusal")).to_have_text(re.compile("token" if token == "wrong" else "^$"))
        assert viewer.what_is_shown(phone) == shown
        expect(phone.locator(".open .row")).to_be_in_viewport()
        assert phone.evaluate("document.documentElement.scrollWidth") <= 375
        viewer.check_area_of_a_walk(phone, 52.55004, 13.4012, app="constructor")
        forgive_failed_requests(phone)

    expect(page.locator("#moment")).to_contain_text("representatives")
    page.evaluate("token => location.hash += '&token=' + token", token := node.token("viewer"))
    expect(page.locator("#map-note")).to_contain_text("Only an operator")
    expect(page.locator("#moment")).to_have_text("9 devices present · 1 event")
    expect(page.get_by_role("button", name="Members")).to_be_hidden()
    assert "9-1" not in page.content()
    node.call("POST", "/v1/revocations", {"token": token})
    expect(page.locator("#refusal")).to_contain_text("revoked")
    assert event["id"] not in page.content()
    forgive_failed_requests(page)


def test_it_shows_only_the_chosen_run_and_says_what_to_do_next(page, node):
    alerts, found, choice = page.locator("#alerts"), page.locator("#found"), page.get_by_label("Application")
    page.goto(f"{node.url}/#token={node.token('viewer')}")
    expect(alerts).to_contain_text("No application is running")
    node.call("POST", "/v1/apps", {"graph": graph("first")})
    expect(alerts).to_contain_text("No fix has come to the stream first yet.")
    node.call("POST", "/v1/fixes/first", [{"id": "a", "lat": 91, "lon": 0}])
    expect(alerts).to_contain_text("has had 1 row, and dropped them all")

    def run(size):
        node.call("POST", "/v1/fixes/first", crowd(size, time=1000, lat=40 + size))
        node.call("POST", "/v1/complete/first", {"until_us": 1020 * 10**6})
        expect(page.locator(".row")).to_contain_text([f"{size} devices"])
        expect(found).to_have_text("1 event")
        expect(page.locator(".pin")).to_be_in_viewport()

    run(12)
    node.call("DELETE", "/v1/apps/first")
    node.call("POST", "/v1/apps", {"graph": graph("first")})
    run(8)
    node.call("POST", "/v1/apps", {"graph": re.sub("  events: .*\n", "", graph("clusters"))})
    expect(choice.locator("option")).to_have_text(["clusters", "first", "first.1 (stopped)"])
    expect(choice).to_have_value("first")
    choice.select_option("first.1")
    expect(page.locator(".row")).to_contain_text(["12 devices"])
    choice.select_option("clusters")
    expect(alerts).to_contain_text("Add event-tracking")
    page.goto(f"{node.url}/#app=frist")
    expect(alerts).to_contain_text("No application is named frist. Choose one above.")
    expect(page.locator(".row")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Paste a token")).to_be_visible()


@pytest.mark.parametrize("role", ["viewer", "operator"])
def test_a_link_in_a_new_tab_finds_a_viewer_signed_in_but_no_operator(page, node, role):
    page.goto(f"{node.url}/#token={node.token(role)}")
    expect(page.locator("#nodes")).to_contain_text("leader")
    page.evaluate("sessionStorage.clear()")  # which is all that a new tab lacks
    page.reload()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible(visible=role == "viewer")
    expect(page.get_by_label("Paste a token")).to_be_visible(visible=role == "operator")
    if role == "viewer":
        page.get_by_role("button", name="Sign out").click()
        assert page.evaluate("localStorage.getItem('dense.token')") is None


def test_live_needs_a_leader_fixes_and_a_period_less_than_two_late(page):
    health = page.evaluate_handle(bundle.link(MODULES / "health.js"))
    say = """({ showing }, { late_s = 0, status, stream, app, gaps = [] }) => {
        const source = { axis: { count: 1, at: () => 0 }, clock: {}, periodMs: 60_000, tracksEvents: true };
        const cluster = {
            at: Date.now(),
            status: { time: new Date(2000 + 1000 * late_s).toISOString(), ...status },
            app: { running: true, clock: "wall", grace: "2s", ...app },
            stream: { period: "1m", accepted: 1, silent_s: 0, ...stream },
        };
        return showing(cluster, { ...source, gaps }, { lost: false, shown: null }).word;
    }"""
    for word, case in [
        ("Live", {"late_s": 119}),
        ("Stale", {"late_s": 121}),
        ("Stale", {"status": {"problem": "No leader."}}),
        ("Stale", {"stream": {"silent_s": 121}}),
        ("Waiting", {"stream": {"accepted": 0}}),
        ("Incomplete", {"stream": {"partial": True}}),
        ("Stopped", {"app": {"running": False}}),
        ("Replay", {"app": {"clock": "replay"}, "late_s": 10**6}),
        ("Replay, incomplete", {"app": {"clock": "replay"}, "gaps": ["The replay has not finished."]}),
    ]:
        assert health.evaluate(say, case) == word, case


def test_a_history_too_long_to_hold_is_reached_by_days_or_by_loading_more(page):
    """The API here is a stand-in with 25,000 events, a thousand a day."""
    run = """async ({ EventCache }) => {
        const all = Array.from({ length: 25_000 }, (_, rank) => {
            const time = new Date(Date.UTC(2024, 4, 1 + (rank % 25))).toISOString();
            return { id: `ev${rank}`, kind: "routine", score: -rank, start: time, peak: time, end: time };
        });
        const cache = new EventCache(async ({ kind = "routine", from = "", offset = 0, limit }) => {
            const found = all.filter((event) => event.kind === kind && event.end >= from);
            const features = found.slice(offset, offset + limit).map((properties) => ({ properties }));
            return { total: found.length, features };
        });
        const fill = async (state) => {
            for (let turn = 0; turn < 20; turn++) await cache.fill({ kinds: [], ...state });
            return [cache.events.length, cache.lacking, cache.totals.routine];
        };
        const counts = [await fill(), await fill({ from: "2024-05-24" })];
        cache.holdMore();
        cache.holdMore();
        return [...counts, await fill()];
    }"""
    counts = page.evaluate_handle(bundle.link(MODULES / "event_cache.js")).evaluate(run)
    assert counts == [[10_600, 14_400, 25_000], [2000, 0, 25_000], [25_000, 0, 25_000]]


def test_a_filter_of_fixes_shows_its_own_rate_and_not_the_streams(page):
    part = {"use": "mine", "role": "step", "output": "fixes", "inputs": [], "settings": {}}
    draw = """({ flow }, part) => {
        const rates = { periodS: 1, of: name => (name ? 2 : 500) };
        return flow({ components: { part } }, { components: {}, samplers: {} }, { rates, width: 900 }).textContent;
    }"""
    module = page.evaluate_handle(bundle.link(MODULES / "flow.js"))
    assert "2 periods/s" in module.evaluate(draw, part)
    assert "500 fixes/s" in module.evaluate(draw, part | {"role": "ingest"})
