"""The report as a viewer meets it. The fixtures fail any test whose page errs or calls out."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import dense
from dense.results.report import content
from dense.results.report.bundle import shared_script, shared_style
from dense.results.tables import Results

MARKUP = "<img src=x onerror=alert(1)>"
DEVICE = f"</script><script>alert(2)</script><!--{MARKUP}$title"
START = datetime(2024, 5, 6, 10, tzinfo=UTC)
SETTINGS = {"eps": "100m", "min_points": 5, "period": "10m", "ttl": "10m", "tz": "Europe/Athens"}


def crowd(name, size, lat, lon, periods):
    north, east = np.random.default_rng(size).uniform(-4e-4, 4e-4, (2, size))
    return [
        (
            f"{DEVICE}{name}{i}",
            START + timedelta(minutes=10 * period),
            lat + north[i],
            (lon + east[i] + 180) % 360 - 180,
        )
        for period in periods
        for i in range(size)
    ]


def report_of(rows, folder):
    trace = folder / f"{MARKUP}$data.csv"
    pl.DataFrame(rows, schema=["id", "time", "lat", "lon"], orient="row").write_csv(trace)
    return dense.detect(trace, **SETTINGS).write(folder / "out")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A crowd of 40 in the first six periods, one of 12 in the last five, and three fixes at 0,0."""
    rows = crowd("a", 40, 38.0, 23.7, range(6)) + crowd("b", 12, 38.02, 23.73, range(4, 9))
    return report_of([*rows, *[("lost", START, 0.0, 0.0)] * 3], tmp_path_factory.mktemp("report"))


def visit(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    return page


def inked(page, canvases):
    return page.eval_on_selector_all(
        canvases, "all => all.some(c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean))"
    )


def test_it_shows_ranked_events_in_local_time_and_what_was_dropped(page, report):
    visit(page, report)
    expect(page.locator(".card")).to_contain_text(["13:10 – 14:00", "13:50 – 14:30"])
    expect(page.locator("#moment")).to_have_text("40 devices present · 1 event · 4 representatives")
    expect(page.locator("#alerts")).to_contain_text("of history")
    page.click("#tally")
    expect(page.locator("#tally")).to_contain_text("303 rows read, 3 dropped")
    expect(page.locator("#about .facts").first).to_contain_text("3At 0,0")
    assert all(inked(page, canvases) for canvases in (".backdrop canvas", ".uplot canvas", "#track canvas"))


def test_markup_in_file_names_and_device_ids_stays_text(page, report):
    visit(page, report)
    expect(page.locator("h1")).to_have_text(f"{MARKUP}$data.csv")
    page.locator(".card").first.click()
    page.wait_for_function("() => document.querySelector('.leaflet-control-scale').textContent.endsWith(' m')")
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


def test_the_keyboard_reaches_everything(page, report):
    visit(page, report)
    reached = set()
    for _ in range(25):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("() => document.activeElement.id || document.activeElement.name"))
    assert {"tally", "unusual", "order", "least", "words", "map", "play", "time"} <= reached

    page.locator(".card").first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".detail")).to_contain_text("12 devices, Mon 6 May 13:50")
    expect(page.locator(".card").last).to_be_focused()
    page.locator("#time").press("ArrowRight")
    expect(page.locator("#clock")).to_have_text("Mon 6 May 14:00")
    expect(page.locator("#moment")).to_contain_text("52 devices present · 2 events")
    page.locator("#play").press("Space")
    expect(page.locator("#clock")).to_have_text("Mon 6 May 14:30")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")


def test_filters_act_on_the_list_and_the_map(page, report):
    visit(page, report)
    page.fill("[name=least]", "20")
    expect(page.locator("#found")).to_have_text("1 of 2 events")
    expect(page.locator(".pin")).to_have_text(["1"])
    page.uncheck("[name=unknown]")
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator("#moment")).to_contain_text("0 events")
    page.check("[name=unknown]")
    page.fill("[name=least]", "")
    for words, count in [("7 May", 0), ("6 may", 2)]:
        page.fill("[name=words]", words)
        expect(page.locator(".card")).to_have_count(count)
    page.check("[name=inView]")
    page.locator(".card").last.click()
    expect(page.locator(".card .badge")).to_have_text(["2"])


def test_it_fits_a_phone(phone, report):
    visit(phone, report)
    assert phone.evaluate("() => document.documentElement.scrollWidth") == 375
    assert phone.locator("#map").bounding_box()["height"] > 250
    expect(phone.locator("#play")).to_be_in_viewport()
    phone.locator(".pin", has_text="2").tap()
    expect(phone.locator(".card").last).to_have_attribute("aria-expanded", "true")
    expect(phone.locator(".card").last).to_be_in_viewport()


def test_a_crowd_on_the_antimeridian_is_drawn_whole(page, tmp_path):
    visit(page, report_of(crowd("a", 30, -17, 180, [0]), tmp_path))
    expect(page.locator(".leaflet-control-scale")).to_have_text("100 m")
    expect(page.locator(".pin")).to_be_in_viewport()


def test_with_no_events_it_says_why(page, tmp_path):
    visit(page, report_of(crowd("a", 3, 38, 23.7, range(4)), tmp_path))
    expect(page.locator("#alerts")).to_contain_text("densest")
    expect(page.locator("#filters")).to_be_hidden()


def test_with_no_periods_it_still_opens(page, tmp_path):
    Results(lambda keys: []).write(tmp_path, summary={}, title="Empty")
    expect(visit(page, tmp_path / "report.html").locator("#alerts")).to_have_text("No gathering was found.")


def test_a_run_too_large_for_one_page_keeps_its_top_events_and_says_so(page, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MOST_SIGHTINGS", 4)
    monkeypatch.setattr(content, "MOST_SAMPLES", 4)
    rows = [row for size in (30, 20, 10) for row in crowd(f"{size}-", size, 38 + size / 100, 23.7, range(2))]
    visit(page, report_of(rows, tmp_path))
    expect(page.locator(".card")).to_contain_text(["30 devices", "20 devices"])
    expect(page.locator("#alerts")).to_contain_text("the first 2 of 3 events")
    expect(page.locator("#alerts")).to_contain_text("samples.csv has all")


def test_the_shared_map_loads_its_base_map_only_while_it_is_switched_on(page):
    page.set_content(f"<style>{shared_style()}</style><div id=map style='height: 400px'></div>")
    page.add_script_tag(content=shared_script())
    blank_tile = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>"
    page.evaluate("url => { Dense.baseMap.url = url; new Dense.EventMap(document.getElementById('map')) }", blank_tile)
    expect(page.locator("img")).to_have_count(0)
    page.get_by_label("Base map").check()
    expect(page.locator("img.leaflet-tile-loaded").first).to_be_attached()
    page.get_by_label("Base map").uncheck()
    expect(page.locator("img")).to_have_count(0)
