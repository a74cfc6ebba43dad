"""What the status, the metrics and the log say of refused tokens and silent streams."""

import logging

from dense_overlay import keys


async def test_a_token_that_a_rotation_ended_is_named_counted_and_logged_once(served, caplog):
    caplog.set_level(logging.INFO)
    await served.submit()
    old, key_file = served.token("gateway", "phones"), served.services.key_file
    key_file.RECHECK_S = 0
    for change in (keys.rotate, keys.finish_rotation):
        change(key_file.path)
        served.operator = served.token("operator")
    for token in (old, old, old, "nonsense"):
        await served.call("POST", "/v1/fixes/phones", {"id": "a", "lat": 45, "lon": 9}, token=token, status=401)
    refused = (await served.call("GET", "/v1/status"))["refused_tokens"]
    assert [(row["bearer"], row["count"]) for row in refused] == [("gateway of phones", 3), ("nobody", 1)]
    metrics = await (await served.request("GET", "/metrics")).text()
    assert 'dense_tokens_refused_total{bearer="gateway of phones"' in metrics
    assert "dense_stream_silent_seconds{" in metrics
    assert (caplog.text.count("gateway of phones"), caplog.text.count("have been rotated")) == (1, 2)
    assert old not in caplog.text + metrics


async def test_a_device_cannot_add_to_the_counts_rows_that_it_never_sent(served):
    await served.submit()
    body = {"id": ["a"], "lat": [45], "lon": [9], "dropped": {"no_time": 10**12}}
    await served.call("POST", "/v1/fixes/phones", body, token=served.token("device", "phones", "a"), status=403)
    assert (await served.stream())["received"] == 0
