"""The consent text follows the real settings, and nothing is taken under terms that no longer apply."""

import pytest

from dense.core.units import DAY_US, MINUTE_US
from dense.web.study.wording import span
from tests.nodes import graph

FIX = {"lat": 52.5, "lon": 13.4}
STUDY = "study: {name: Noise, run_by: The city, purpose: To map noise., contact: noise@example.org}"
SOUND = "sample: {use: k-sampling, input: events, sensor: sound_db, k: 5}"
HOOK = "hook: {use: webhook, input: events, url: 'http://user:password@localhost:1/secret'}"


async def submit(served, name="phones", *, top=STUDY, eps="100m", clock="wall", **options):
    text = graph(name, clock=clock, eps=eps, top=top, **options).replace("gps-ingest", "gps-ingest, stream: phones")
    await served.call("POST", "/v1/apps", {"graph": text})
    return (await served.call("GET", "/v1/study/phones"))["consent"]


def text_of(consent):
    return " ".join(sentence for section in consent["sections"] for sentence in section["sentences"])


async def test_the_text_covers_every_live_application_of_the_stream_and_no_credential(served):
    assert await submit(served, "old", clock="replay", more=SOUND) is None
    consent = await submit(served, top=f"{STUDY}\nkeep: 7d")
    assert consent["studies"][0]["contact"] == "noise@example.org" and not consent["asks_sound"]
    assert all(words in text_of(consent) for words in ("every minute", "counts for 3 minutes", "kept for 7 days"))
    assert not any(words in text_of(consent) for words in ("loud", "picked", "sent to", "have not said"))

    consent = await submit(served, "other", top="keep: 90d", period="10s", ttl="1h", more=f"{SOUND}\n  {HOOK}")
    for words in ("every 10 seconds", "counts for 1 hour", "within 71 minutes", "exact position is kept for 90 days"):
        assert words in text_of(consent)
    assert "sent to: localhost." in text_of(consent) and "or why: other." in text_of(consent) and consent["asks_sound"]
    assert "password" not in str(consent) and "secret" not in str(consent)


@pytest.mark.parametrize("brokers", ["'localhost:1'", "['localhost:1', '[::1]:1']"])
async def test_a_kafka_sink_is_named_by_its_first_broker(served, brokers):
    consent = await submit(served, more=f"out: {{use: kafka-sink, input: events, brokers: {brokers}, topic: t}}")
    assert "sent to: localhost." in text_of(consent)


async def test_only_a_change_that_asks_more_adds_a_permission_or_raises_an_amount(served):
    agreed = await submit(served, more=HOOK)

    async def asks_more(**options):
        new = await submit(served, **{"more": HOOK} | options)
        grown = any(amount > agreed["amounts"][name] for name, amount in new["amounts"].items())
        return grown or not set(new["permissions"]) <= set(agreed["permissions"])

    for change in ({"eps": "50m"}, {"more": ""}, {"ttl": "2m"}, {"top": f"{STUDY}\nkeep: 1d"}):
        assert not await asks_more(**change), change
    wider = [{"ttl": "4m"}, {"period": "30s"}, {"more": SOUND}, {"more": HOOK.replace("localhost", "127.0.0.1")}]
    for change in (*wider, {"top": f"{STUDY}\nkeep: 31d"}, {"top": STUDY.replace("map", "sell")}, {"top": ""}):
        assert await asks_more(**change), change


async def test_fixes_and_readings_under_earlier_terms_are_refused_but_a_leave_is_not(served):
    token, query = served.token("device", "phones", "a"), f"?terms={(await submit(served))['version']}"
    address = f"{served.url}/v1/socket/phones{query}&token={token}"
    async with served.session.ws_connect(address) as socket:
        await served.call("POST", f"/v1/fixes/phones{query}", FIX, token=token)
        await submit(served, ttl="1h")
        for kind in ("fixes", "readings"):
            await socket.send_json({"seq": 1, kind: FIX})
            refusal = await served.call("POST", f"/v1/{kind}/phones{query}", FIX, token=token, status=409)
            assert refusal["code"] == (await socket.receive_json())["code"] == "terms_changed"
    await served.call("POST", "/v1/fixes/phones", {"leave": True}, token=token)


async def test_ids_and_the_end_of_the_study_are_told(served):
    text = graph("phones", clock="wall", top=STUDY)
    for ids in ("", ", ids: keep"):
        await served.call("POST", "/v1/apps", {"graph": text.replace("gps-ingest", f"gps-ingest{ids}")})
        study = await served.call("GET", "/v1/study/phones")
        assert ("crowds that you were in" in text_of(study["consent"]), study["ended"]) == (bool(ids), False)
    await served.call("DELETE", "/v1/apps/phones")
    assert [(await served.call("GET", f"/v1/study/{name}"))["ended"] for name in ("phones", "other")] == [True, False]


async def test_a_study_needs_all_its_texts(served):
    text = graph("phones", top="study: {name: Noise, purpose: ' ', contact: x}")
    error = (await served.call("POST", "/v1/apps", {"graph": text}, status=400))["error"]
    assert "study.run_by" in error and "study.purpose" in error


@pytest.mark.parametrize(
    ("us", "words"), [(DAY_US, "1 day"), (90 * MINUTE_US, "90 minutes"), (DAY_US + 1, "25 hours"), (1, "1 second")]
)
def test_a_span_is_never_understated(us, words):
    assert span(us) == words
