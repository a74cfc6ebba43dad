"""The report as its reader meets it. The fixtures fail any test whose page errs or calls out."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.request import url2pathname

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import dense
from dense.cli import figures
from dense.core.calendar import local_time
from dense.core.errors import InputError
from dense.core.fixes import Drop
from dense.results.report import bundle, content
from dense.results.tables import Results
from tests import viewer
from tests.browser import watched_page
from tests.results.tile_server import tile_server
from tests.viewer import settled

MARKUP = "<img src=x onerror=alert(1)>"
DEVICE = f"</script><script>alert(2)</script><!--{MARKUP}$title"
START = datetime(2024, 5, 6, 10, tzinfo=UTC)
SETTINGS = {"eps": "100m", "min_points": 5, "period": "10m", "ttl": "10m", "tz": "Europe/Athens"}


def crowd(name, size, lat, lon, periods, start=START):
    north, east = np.random.default_rng(size).uniform(-4e-4, 4e-4, (2, size))
    return [
        (
            f"{DEVICE}{name}{i}",
            start + timedelta(minutes=10 * period),
            lat + north[i],
            (lon + east[i] + 180) % 360 - 180,
        )
        for period in periods
        for i in range(size)
    ]


def result_of(rows, folder, **settings):
    trace = folder / f"{MARKUP}$data.csv"
    pl.DataFrame(rows, schema=["id", "time", "lat", "lon"], orient="row").write_csv(trace)
    return dense.detect(trace, **SETTINGS | settings)


def report_of(rows, folder, **settings):
    return result_of(rows, folder, **settings).write(folder / "out").as_uri()


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """In Athens: 40 devices for six periods, 12 that are missed once, 8 at a named place twice, and fixes at 0,0."""
    folder = tmp_path_factory.mktemp("report")
    place = {
        "type": "Feature",
        "properties": {"name": f"={MARKUP}"},
        "geometry": {"type": "Point", "coordinates": [23.76, 37.97]},
    }
    (folder / "places.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [place]}))
    rows = crowd("a", 40, 38.0, 23.7, range(6)) + crowd("b", 12, 38.02, 23.73, [4, 5, 7, 8])
    rows += (
        crowd("c", 8, 37.97, 23.76, [2, 3]) + crowd("d", 7, 37.97, 23.76, [30, 31]) + crowd("e", 1, 38, 23.8, range(32))
    )
    return result_of([*rows, *[("lost", START, 0.0, 0.0)] * 3], folder, places=folder / "places.geojson")


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    return result.write(tmp_path_factory.mktemp("out")).as_uri()


def inked(page, canvases):
    return page.eval_on_selector_all(
        canvases, "all => all.some(c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean))"
    )


def test_it_says_what_it_shows_and_names_places_and_text_stays_text(page, report, result):
    viewer.visit(page, report)
    expect(page.locator("h1")).to_have_text(f"{MARKUP}$data.csv")
    expect(page.locator("#shows")).to_contain_text(re.compile(r"Replay Mon 6 May 2024 · Europe/Athens · \d+ years ago"))
    expect(page.locator(".row strong")).to_have_text(result.events["place"][:3].to_list())
    expect(page.locator(".row .what").first).to_have_text("crowd, unknownMon 6 May 2024 13:10 – 14:00")
    expect(page.locator("#found")).to_have_text("4 events at 3 places")
    expect(page.locator("#moment")).to_have_text("41 devices present · 1 event · 4 representatives")
    expect(page.locator("#notes")).to_contain_text("of history")
    expect(page.locator(".label.own")).to_have_text(f"={MARKUP}")
    expect(page.locator(".label.town").first).to_be_attached()
    link = page.get_by_role("link", name="Street map")
    expect(link).to_have_attribute("href", re.compile(r"^https://www\.openstreetmap\.org/\?mlat=3[78]\.\d+&mlon=23\."))
    assert all(inked(page, canvases) for canvases in (".backdrop canvas", ".uplot canvas", "#picture"))

    rows = viewer.downloaded(page)
    assert [row["id"] for row in rows] == result.events["id"].to_list()
    assert (rows[0]["start"], rows[0]["peak_size"], rows[2]["place"]) == ("2024-05-06T10:10:00Z", "40", f"'={MARKUP}")
    written = pl.read_csv(Path(url2pathname(report.removeprefix("file://"))).with_name("events.csv"))
    assert sorted(rows[0]) == sorted(written.columns)
    assert [row["peak_local"] for row in rows] == written["peak_local"].to_list()

    page.locator(".row").first.dblclick()
    expect(page.locator(".leaflet-control-scale")).to_have_text(re.compile(r"\d m$"))
    page.add_style_tag(content=".leaflet-marker-pane { display: none }")
    box, tip = page.locator("#map").bounding_box(), page.locator(".leaflet-tooltip", has_text="stands for")
    spots = [(across, down) for across in range(-33, 34, 6) for down in range(-42, 43, 6)]
    for across, down in sorted(spots, key=lambda spot: abs(np.hypot(*spot) - 27)):
        page.mouse.move(box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down)
        page.wait_for_timeout(35)  # Leaflet looks under the pointer once in 32 ms
        if tip.count():
            break
    assert DEVICE in tip.first.text_content()
    assert page.locator("img").count() == 0

    page.get_by_role("button", name="Details").click()
    expect(page.locator("#about")).to_contain_text(re.compile(r"353 rows read, 3 dropped.*3At 0,0", re.DOTALL))
    page.keyboard.press("Escape")
    expect(page.locator(".open")).to_have_count(1)
    page.get_by_label("Search").fill("May 6")
    expect(page.locator("#notes")).to_contain_text("Pick days under")


def test_by_keyboard_a_copied_link_opens_the_same_event_and_moment_on_a_phone(browser, page, report):
    viewer.visit(page, report)
    assert viewer.tab_to(page, "#time") <= 6
    viewer.tab_to(page, ".row")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".open .facts")).to_contain_text("12 devices, Mon 6 May 2024 13:50Lasted40m, with 1 break")
    expect(page.locator(".open .row")).to_be_focused()
    page.get_by_label("Next period").press("Enter")
    page.locator("#time").press("ArrowRight")
    expect(page.locator("#moment")).to_contain_text("0 events, and 1 not seen in this period")
    page.locator("#time").press("ArrowRight")
    page.locator("#filters summary").press("Enter")
    page.get_by_label("Least peak size").press_sequentially("10")
    link, shown = viewer.copied_link(page), viewer.what_is_shown(page)
    assert shown[1:4] == ["Mon 6 May 2024 14:20", "13 devices present · 1 event · 2 representatives", "2 of 4 events"]
    expect(page).to_have_url(link)

    with watched_page(browser, **viewer.PHONE) as phone:
        assert viewer.what_is_shown(viewer.visit(phone, link)) == shown
        expect(phone.locator(".open .row")).to_be_in_viewport()
        expect(phone.locator(".pin.selected")).to_be_in_viewport()

    page.get_by_label("Least peak size").fill("20")
    expect(page.locator(".heading")).to_have_text("Open, but outside the filters")
    page.get_by_role("button", name="Clear filters").press("Enter")
    page.get_by_role("button", name="Copy link").press("Escape")
    expect(page.locator(".row").nth(1)).to_be_focused()
    expect(page.locator(".open")).to_have_count(0)
    page.go_back()
    expect(page.locator(".open .facts")).to_contain_text("12 devices")

    page.get_by_label("Search").fill(link.replace("file://", "file:///elsewhere"))
    expect(page.locator("#clock")).to_have_text("Mon 6 May 2024 13:50")
    expect(page.get_by_label("Search")).to_be_empty()

    page.get_by_label("Speed").select_option("16")
    page.get_by_label("Play").press("Space")
    expect(page.locator("#clock")).to_have_text("Mon 6 May 2024 18:20")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")

    viewer.change_address(page, event="ev0", time="noon", kind="unknown,odd", area="1,2", order="constructor", to="x")
    expect(page.locator("#notes")).to_contain_text("There is no event ev0 here.")
    expect(page.locator("#found")).to_have_text("4 events at 3 places")


def test_on_a_phone_nothing_is_cut_and_a_pin_brings_its_card_into_view(phone, report):
    phone.emulate_media(reduced_motion="reduce")
    viewer.visit(phone, report)
    assert phone.locator("#map").bounding_box()["height"] > 200
    cut = "all => all.filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.id || one.tagName)"
    assert phone.eval_on_selector_all("html, header, #shows, #timeline, #moment, #side", cut) == []
    phone.locator(".pin", has_text="3").tap()
    expect(phone.locator(".open .row")).to_contain_text(MARKUP)
    expect(phone.locator(".open .row")).to_be_in_viewport(ratio=0.95)
    phone.get_by_role("button", name="1 more here").tap()
    phone.locator(".repeat").tap()
    expect(phone.locator(".open .facts")).to_contain_text("7 devices, Mon 6 May 2024 18:10")

    phone.locator("#filters summary").tap()
    phone.get_by_label("In the area now in view").check()
    expect(phone.locator("#found")).to_have_text("2 of 4 events")
    phone.get_by_role("button", name="Clear filters").tap()
    for _ in range(8):
        phone.get_by_role("button", name="Zoom out").tap()
    expect(phone.locator(".pin")).to_have_text("3+2")


def test_at_random_moments_and_filters_the_map_list_timeline_and_files_agree(page, tmp_path):
    chance = random.Random(1)
    rows = crowd("depot", 20, 38, 23.7, [6 * hour for hour in range(192) if hour % 24 < 3])
    for number in range(25):
        first, lat, lon = chance.randrange(180), 38 + chance.randrange(1, 4) / 50, 23.7 + chance.randrange(3) / 50
        hours = [hour for hour in range(first, first + chance.randrange(2, 12)) if chance.random() < 0.85]
        rows += crowd(f"{number}-", chance.randrange(6, 50), lat, lon, [6 * hour for hour in hours])
    rows += crowd("alone", 1, 38.1, 23.8, range(0, 6 * 192, 6))
    viewer.visit(page, report_of(rows, tmp_path, period="1h", ttl="1h"))
    files = viewer.ResultFiles(tmp_path / "out")
    assert len({event["kind"] for event in files.events}) > 1
    assert sum(viewer.check_agreement(page, files, files.random_choice(chance)) for _ in range(8)) >= 4
    page.set_viewport_size(viewer.PHONE["viewport"])
    assert sum(viewer.check_agreement(page, files, files.random_choice(chance)) for _ in range(4)) >= 2

    viewer.change_address(page, time=files.events[0]["peak"]).locator("#filters summary").click()
    page.get_by_label("From").fill("2024-05-07")
    choice = dict.fromkeys(files.random_choice(chance)) | {"from": "2024-05-07", "to": "2024-05-07"}
    assert sorted(viewer.listed(settled(page))) == sorted(event["id"] for event in files.passing(choice))
    expect(page.locator("#clock")).to_contain_text("Tue 7 May 2024")


def test_a_pin_has_the_colour_of_its_line_while_a_lesser_event_is_under_way_there(page, tmp_path):
    rows = crowd("depot", 10, 38, 23.7, [6 * hour for hour in range(192) if hour % 24 < 3])
    rows += crowd("fair", 40, 38, 23.7, [6 * 178, 6 * 179]) + crowd("match", 80, 38.05, 23.7, [6 * 178, 6 * 179])
    rows += [row for n in range(12) for row in crowd(f"alone{n}-", 1, 38.1, 23.7 + n / 100, range(0, 6 * 192, 6))]
    viewer.visit(page, report_of(rows, tmp_path, period="1h", ttl="1h"))
    routine = next(event for event in viewer.ResultFiles(tmp_path / "out").events if event["kind"] == "routine")
    viewer.change_address(page, time=routine["peak"])
    expect(page.locator(".pin", has_text="2")).to_have_class(re.compile("unusual.*hollow"))


def test_an_area_finds_an_event_that_passed_through_it(page, tmp_path):
    rows = [row for step in range(6) for row in crowd("a", 30 - step, 38, 23.7 + step * 6e-4, [step])]
    viewer.check_area_of_a_walk(viewer.visit(page, report_of(rows, tmp_path)), 38.0001, 23.7031)


def test_a_crowd_on_the_antimeridian_and_across_a_clock_change_is_shown_whole(page, tmp_path):
    rows = crowd("a", 30, -17, 180, range(5), start=datetime(2024, 10, 27, 0, 30, tzinfo=UTC))
    viewer.visit(page, report_of(rows, tmp_path, tz="Europe/London"))
    expect(page.locator(".leaflet-control-scale")).to_have_text("100 m")
    expect(page.locator(".pin")).to_be_in_viewport()
    expect(page.locator(".when")).to_have_text("Sun 27 Oct 2024 01:40+01:00 – 01:20+00:00")


def test_with_no_events_or_no_periods_it_opens_and_says_why(page, tmp_path):
    viewer.visit(page, report_of(crowd("a", 3, 38, 23.7, range(4)), tmp_path))
    expect(page.locator("#notes")).to_contain_text("densest")
    expect(page.locator("#filters")).to_be_hidden()
    Results(lambda keys: []).write(tmp_path / "empty", summary={"gaps": ["One.", "Two."]}, title="Empty")
    viewer.visit(page, (tmp_path / "empty/report.html").as_uri())
    expect(page.locator("#notes")).to_have_text("No gathering was found.")
    page.get_by_text("2 gaps in this history").press("Enter")
    expect(page.get_by_text("Two.")).to_be_visible()


def test_a_run_too_large_for_one_page_keeps_its_top_events_and_true_totals(page, tmp_path, monkeypatch):
    for limit in ("MOST_SIGHTINGS", "MOST_SAMPLES", "MOST_ESTIMATES"):
        monkeypatch.setattr(content, limit, 4 if limit != "MOST_ESTIMATES" else 1)
    rows = [row for size in (30, 20, 10) for row in crowd(f"{size}-", size, 38 + size / 100, 23.7, range(2))]
    found = result_of(rows, tmp_path)
    estimate = {"period_end": "2024-05-06T10:10:00Z", "component": "c", "field": "noise", "statistic": "mean"}
    estimate |= {"value": 61.0, "low": 60.0, "high": 62.0, "answered": 3, "asked": 3, "size": 30, "faulty": 0}
    found.results.add_estimates([estimate | {"event": id} for id in found.events["id"]])
    blank = {"event": found.events["id"][0], "component": "d", "value": None, "low": None, "high": None}
    found.results.add_estimates([estimate | blank])
    viewer.visit(page, found.write(tmp_path / "out").as_uri())
    expect(page.locator(".row")).to_contain_text(["30 devices", "20 devices"])
    expect(page.locator(".estimate")).to_have_text(
        ["61.0noise, meanfrom 3 of 30, 95%: 60.0 to 62.0", "–noise, meanfrom 3 of 30"]
    )
    expect(page.locator("#notes")).to_contain_text(re.compile("the first 2 of 3 events.*samples.csv.*estimates.csv"))
    expect(page.locator("#state")).to_have_text("Replay, incomplete")
    expect(page.locator("#found")).to_have_text("2 of 3 events")
    expect(page.locator(".chip.unknown")).to_have_text("3 unknown")


def test_a_notebook_shows_the_map_and_names_no_device(page, result):
    page.set_content(shown := result._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator(".pin", has_text="2").click()
    expect(frame.locator(".open .facts")).to_contain_text("12 devices")
    expect(frame.get_by_role("button", name="Copy link")).to_have_count(0)
    assert "alert(2)" not in shown


@pytest.mark.parametrize("path", ["/planet", "/{z}/{x}/{y}.png"])
def test_the_base_map_draws_from_a_file_once_switched_on_and_a_refusal_is_explained(
    phone, result, tmp_path, monkeypatch, path
):
    with tile_server() as server:
        monkeypatch.setenv("DENSE_BASE_MAP", server.url + path)
        monkeypatch.setenv("DENSE_BASE_MAP_CREDIT", MARKUP)
        viewer.visit(phone, f"{result.write(tmp_path).as_uri()}#event={result.events['id'][0]}")
        assert server.asked == []
        switch = phone.get_by_label("Base map")
        switch.press("Space")
        expect(phone.locator(".streets .leaflet-tile-loaded").first).to_be_attached()
        expect(phone.locator(".leaflet-control-attribution")).to_contain_text(MARKUP)
        assert inked(phone, ".leaflet-layer.streets canvas")
        if path == "/planet":
            expect(phone.locator(".label.street").first).to_have_text("Οδός")

        server.status = 403
        switch.press("Space")
        expect(phone.locator(".leaflet-layer.streets")).to_have_count(0)
        switch.press("Space")
        expect(phone.locator("#map-problem")).to_contain_text(re.compile("refused, with HTTP 403.*Referer.*Server"))
        with tile_server() as other:
            phone.get_by_label("Choose the tile server").press("Enter")
            phone.get_by_label("Address of the tiles").fill(other.url + path)
            phone.keyboard.press("Enter")
            expect(phone.locator(".streets .leaflet-tile-loaded").first).to_be_attached()
            expect(phone.locator(".leaflet-control-attribution")).to_contain_text("Tiles from 127.0.0.1")
            expect(phone.locator("#map-problem")).to_be_hidden()
    for _ in range(2):
        switch.press("Space")
    expect(phone.locator("#map-problem")).to_contain_text("cannot be reached")
    phone.close()
    assert all("Failed to load resource" in problem for problem in phone.problems)
    phone.problems.clear()


@pytest.mark.parametrize(
    "url", ["tiles.example.org", "https://{s}.example.org/{z}/{x}/{y}.png", "https://a.org/{z}", 'https://a;"']
)
def test_a_bad_base_map_is_refused_before_anything_is_written(result, tmp_path, monkeypatch, url):
    monkeypatch.setenv("DENSE_BASE_MAP", url)
    with pytest.raises(InputError, match="DENSE_BASE_MAP cannot be"):
        result.write(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_figures_are_spelt_as_in_the_terminal_and_every_drop_has_words(page):
    spell, clock = (
        page.evaluate_handle(bundle.link(bundle.ASSETS / f"viewer/{name}.js")) for name in ("format", "clock")
    )
    for ms in (0, 1500, 600_000, 1_124_000, 16_200_000, 90_000_000):
        assert spell.evaluate("({ lasted }, ms) => lasted(ms)", ms) == figures.lasted(1000 * ms)
    for seconds in (0.0078, 0.35, 1, 12.5, 90, 5400, 200_000):
        assert spell.evaluate("({ span }, seconds) => span(seconds)", seconds) == figures.span(seconds)
    for size in (0, 999, 3300, 243_500_000, 2**31):
        assert spell.evaluate("({ bytes }, size) => bytes(size)", size) == figures.size(size)
    reasons = page.evaluate_handle(bundle.link(bundle.ASSETS / "viewer/drop_reasons.js"))
    assert (
        reasons.evaluate("({ dropReason }, all) => all.filter((one) => dropReason(one) === one)", [*map(str, Drop)])
        == []
    )
    changes = {"Europe/Rome": "2024-10-26T22:00:00Z", "America/Havana": "2024-03-10T02:00:05Z"}
    for zone, first in (changes | {"Australia/Lord_Howe": "2024-04-06T13:00:00Z"}).items():
        times = [datetime.fromisoformat(first).timestamp() * 1000 + step * 900_000 for step in range(24)]
        read = """({ Clock }, [zone, times]) => times.map((time) => {
            const clock = new Clock(zone);
            const start = clock.dayStart(clock.isoDay(time));
            const isStart = clock.isoDay(start) === clock.isoDay(time) && clock.isoDay(start - 1) < clock.isoDay(time);
            return isStart && `${clock.isoDay(time)} ${clock.hour(time)}`;
        })"""
        assert clock.evaluate(read, [zone, times]) == [local_time(int(time * 1000), zone) for time in times]
