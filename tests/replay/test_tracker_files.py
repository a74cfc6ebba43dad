"""A routine, places or zones of another area than the trace's."""

import json

import pytest

import dense
from tests.nodes import graph
from tests.replay.crowds import SETTINGS, START, crowd, frame

HERE, THERE = (frame(crowd(8, START, lat=lat, lon=13.4)) for lat in (52.5, 48.0))


def app_with(setting, folder):
    (path := folder / "app.yaml").write_text(
        graph("a", eps="150m").replace("input: clusters", f"input: clusters, {setting}")
    )
    return path


def test_another_citys_routine_is_refused(tmp_path):
    dense.detect(HERE, **SETTINGS).save_routine(routine := tmp_path / "routine")
    assert len(dense.detect(HERE, load_routine=routine, **SETTINGS).clusters)
    with pytest.raises(dense.InputError, match="learnt 500 km from this trace"):
        dense.detect(THERE, load_routine=routine, **SETTINGS)
    with pytest.raises(dense.InputError, match="learnt 500 km from this trace"):
        dense.run(app_with("saved_routine: routine", tmp_path), THERE)


@pytest.mark.parametrize(("option", "setting"), [("places", "places"), ("ignore", "zones")])
def test_shapes_that_the_trace_never_reaches_are_noted(tmp_path, option, setting):
    square = {"type": "Polygon", "coordinates": [[[13, 52], [14, 52], [14, 53], [13, 53]]]}
    feature = {"type": "Feature", "properties": {"name": "Town"}, "geometry": square}
    (shapes := tmp_path / "shapes.geojson").write_text(json.dumps(feature))
    app = app_with(f"{setting}: {shapes.name}", tmp_path)
    for trace in HERE, THERE:
        for found in dense.detect(trace, **{option: shapes}, **SETTINGS), dense.run(app, trace):
            assert ("GeoJSON puts longitude first" in " ".join(found.notes)) == (trace is THERE)
