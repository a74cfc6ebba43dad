import codecs

import pytest

from dense.core.errors import InputError
from dense.graph.document import read_document
from dense.graph.draft import read_submission
from tests.graph.graphs import BASE, FULL, checked

ZONE = '{"type": "Polygon", "coordinates": [[[9, 45], [9.1, 45], [9.1, 45.1], [9, 45]]]}'


def test_a_graph_gets_defaults_one_spelling_and_inputs_in_port_order():
    graph = checked(FULL.replace("100m", "0.1 km").replace("ttl: 30m", "ttl: 1800s"))
    assert graph == checked(FULL)
    assert (graph.stream, graph.ttl_us, graph.grace_us, graph.replay) == ("phones", 1_800_000_000, 2_000_000, False)
    assert graph.part("sample").inputs == ["events", "budget"]
    assert checked(BASE.replace("stream: phones, ", "")).stream == "watch"


@pytest.mark.parametrize(
    ("old", "new", "place", "words"),
    [
        ("min_points", "minpoints", "5:62", "no setting 'minpoints'. Did you mean min_points?"),
        ("period:", "Period:", "2:1", "Did you mean period?"),
        ("eps: 100m", "eps: 100", "5:51", "with its unit"),
        ("eps: 100m, ", "", "5:3", "needs the setting 'eps'"),
        ("input: gps", "input: gsp", "5:39", "Did you mean gps?"),
        ("input: gps", "input: events", "5:39", "cycle: clusters → events → clusters"),
        ("input: clusters", "input: gps", "6:35", "event-tracking takes clusters, but gps gives fixes"),
        ("input: [budget, events]", "input: budget", "8:31", "needs an input that gives events"),
        ("input: [budget, events]", "input: events", "7:3", "is the input of 0"),
        ("sensor: sound_db", "k: 5", "8:56", "budget decides k"),
        ("min: 20", "min: 900", "7:3", "min (900) is above max (500)"),
        ("energy_mean", "mean, quantile: 0.9", "9:3", "Add `statistic: quantile`"),
        ("[events, noise]", "sample", "10:25", "takes events or estimates, but sample gives readings"),
        ("use: file", "use: file, path: ../../key", "10:25", "inside the node's data folder"),
        ("use: file", "use: file, path: /etc/x", "10:25", "inside the node's data folder"),
        ("use: file", "use: webhook, url: ftp://localhost", "10:28", "starting with https://"),
        ("use: file, ", "", "10:3", "Say which component log is"),
        ("  log: ", "  noise: ", "10:3", "'noise' is given twice"),
        ("  log: ", "\tlog: ", "10:1", "Indent with spaces"),
        ("name: watch", "name: a/b", "1:1", "cannot be a name"),
        ("period: 1m", "tz: ../../etc/passwd", "2:1", "not a time zone"),
        ("period: 1m", "period: !!python/name:os.getcwd ''", "2:9", "plain values only"),
        ("period: 1m", "---\nperiod: 1m", "3:1", "A second graph"),
        ("input: clusters", "input: clusters, zones: /etc/hostname", "6:52", "did not come with the graph"),
        ("  log: ", "  more: {use: gps-ingest, ttl: 5m}\n  log: ", "10:27", "gps has set it to 30m"),
    ],
)
def test_a_mistake_is_refused_with_its_place(old, new, place, words):
    with pytest.raises(InputError) as refusal:
        checked(FULL.replace(old, new))
    assert str(refusal.value).startswith(f"app.yaml:{place}: ")
    assert words in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + FULL.replace("\n", "\r\n").encode(),
        f"# Lärm\n---\n{FULL}\n\n...\n".encode(),
        FULL.replace("  ", "\u00a0\u00a0").encode(),
        FULL.replace("period: 1m", "period:\t1m\t# a minute\ntz:").encode(),
        FULL.replace("min_points: 30", "min_points: '30'").replace("name: watch", 'name: "watch"').encode(),
        FULL.replace("{use: gps-ingest, stream", "{<<: &base {use: gps-ingest, ttl: 1m}, stream").encode(),
    ],
)
def test_a_graph_as_people_save_it_means_the_same(tmp_path, saved):
    (tmp_path / "app.yaml").write_bytes(saved)
    assert checked(*read_submission(tmp_path / "app.yaml")) == checked(FULL)


@pytest.mark.parametrize("name", ["no", "007", "2024", "1.10", "1e3", "2024-01-01"])
def test_a_name_stays_as_it_was_typed(name):
    graph = checked(
        BASE.replace("watch", name).replace("phones", name).replace("gps:", f"{name}:").replace("gps,", f"{name},")
    )
    assert graph.name == graph.stream == graph.parts[0].name == name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: " + "[" * 50_000, "16 levels"),
        ("#" * 300_000, "256 KB"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "20,000 values"),
        ("a: &a [*a]", "No &a is complete"),
        ("a: \x00", "control characters"),
    ],
    ids=range(5),
)
def test_limits(text, words):
    with pytest.raises(InputError, match=words):
        read_document(text, "app.yaml")


def test_only_variables_set_aside_for_graphs_are_read(monkeypatch):
    def hook(name):
        return checked(f"{BASE}  hook: {{use: webhook, input: events, url: 'http://127.0.0.1:1', secret_env: {name}}}")

    for name in ("DATABASE_PASSWORD", "HOOK_SECRET", "DENSE_SECRET_A"):
        monkeypatch.setenv(name, "hunter2")
    hook("HOOK_SECRET"), hook("DENSE_SECRET_A")
    for name in ("DATABASE_PASSWORD", "NOT_SET_AT_ALL"):
        with pytest.raises(InputError, match=f"may not read the variable {name}"):
            hook(name)
    with pytest.raises(InputError, match="DENSE_SECRET_B is not set"):
        hook("DENSE_SECRET_B")
    monkeypatch.setenv("DENSE_SECRETS", "OTHER,DATABASE_PASSWORD")
    assert "hunter2" not in repr(hook("DATABASE_PASSWORD"))


def test_files_are_read_beside_the_graph_and_carried_along(tmp_path):
    path = tmp_path / "app.yaml"
    path.write_text(BASE.replace("input: clusters", "input: clusters, zones: yards.geojson"))
    with pytest.raises(InputError, match=r"app.yaml:6:52: Cannot read .*yards.geojson"):
        read_submission(path)
    (tmp_path / "yards.geojson").write_text(ZONE)
    text, files = read_submission(path)
    assert checked(text, files).part("events").settings["zones"]["file"] == "yards.geojson"
    with pytest.raises(InputError, match=r"app.yaml:6:3: .*yards.geojson") as refusal:
        checked(text, {"yards.geojson": b"not json"})
    assert "/tmp" not in str(refusal.value)
