"""Requests, readings and estimates, on simulated nodes."""

import asyncio
from collections import Counter

import pytest

from dense.core.errors import InputError
from dense.ingest.refusals import Unrequested
from dense.node.readings.devices import MAX_READING_BYTES, DeviceRequests
from dense.presence.settle import Reach
from tests.apps.town import Town, costly, fixed, graph


def by_period(town):
    asked = {}
    for device, request in town.asked:
        asked.setdefault(request.id, []).append(device)
    return list(asked.values())


@pytest.mark.parametrize("reach", [Reach.PUSHED, Reach.POLLED])
def test_only_the_chosen_are_asked_in_turn_and_each_event_gets_an_estimate(tmp_path, reach):
    async def scenario(town):
        town.reach = reach
        await town.submit(graph("watch", *fixed(20)))
        await asyncio.sleep(65)
        history, estimates, status = await town.history(), await town.estimates(), await town.status()
        assert [sorted(devices) for devices in by_period(town)] == [sorted(each.samples.device) for each in history]
        assert max(Counter(device for device, _ in town.asked).values()) == 1
        assert sorted(round(row["value"]) for row in estimates) == [50] * 6 + [70] * 6
        assert {(row["answered"], row["asked"], row["size"]) for row in estimates} == {(10, 10, 100)}
        assert (status["k"], status["readings"], status["missed"], status["readings_saved"]) == (20, 120, 0, 1080)
        assert status["estimates"] == estimates[-2:]

    Town(tmp_path, 3).run(scenario)


def test_devices_that_take_no_requests_are_sampled_but_not_asked(tmp_path):
    async def scenario(town):
        town.reach = Reach.NONE
        await town.submit(graph("watch", *fixed(20)))
        await asyncio.sleep(25)
        assert len((await town.history())[-1].samples) == 20 and not town.asked

    Town(tmp_path).run(scenario)


def test_a_silent_device_is_replaced_or_its_weight_passes_on(tmp_path):
    async def scenario(town):
        town.silent = lambda device: device % 5 < 2
        await town.submit(graph("watch", *fixed(40)))
        await asyncio.sleep(22)
        chosen, rows = set((await town.history())[0].samples.device), (await town.estimates())[:2]
        stand_ins = set(by_period(town)[0]) - chosen
        assert len(stand_ins) == sum(map(town.silent, chosen)) > 5
        assert (
            sum(row["answered"] for row in rows) == sum(not town.silent(device) for device in chosen | stand_ins) < 40
        )
        assert [row["size"] for row in rows] == [100, 100] and sorted(round(row["value"]) for row in rows) == [50, 70]

    Town(tmp_path, 2).run(scenario)


def test_readings_that_nobody_asked_for_or_that_are_unfit_are_refused(tmp_path):
    async def scenario(town):
        town.silent = lambda device: True
        await town.submit(graph("watch", *fixed(4)))
        await asyncio.sleep(11)
        (device, request), (slow, _) = town.asked[:2]
        bystander = min(set(range(200)) - {device for device, _ in town.asked})

        def send(*reading):
            async def accept(host):
                host.apps.devices.accept(*reading)

            return town.on(accept)

        for stream, who, request_id in [
            ("phones", bystander, request.id),
            ("phones", device, "x"),
            ("x", device, request.id),
        ]:
            with pytest.raises(Unrequested):
                await send(stream, who, request_id, 1.0)
        for value in (float("nan"), 10**400, "loud", None, [1], {}, {"a": {"b": 1}}, bytes(MAX_READING_BYTES + 200)):
            with pytest.raises(InputError) as refusal:
                await send("phones", device, request.id, value)
            assert not isinstance(refusal.value, Unrequested)
        await send("phones", device, request.id, 61)
        await send("phones", device, request.id, 99)
        await asyncio.sleep(10)
        with pytest.raises(Unrequested, match="expired"):
            await send("phones", slow, request.id, 1.0)
        await asyncio.sleep(1)
        assert [(row["value"], row["answered"]) for row in await town.estimates()] == [(61, 1)]
        assert [(await town.status())[name] for name in ("readings", "missed")] == [2, 1]

    Town(tmp_path).run(scenario)


def test_a_device_chosen_by_several_applications_is_asked_once(tmp_path):
    async def scenario(town):
        town.crowd, town.costs["paced"] = 40, 0.05
        await town.submit(graph("watch", *fixed(40)))
        await town.submit(graph("later", *fixed(40)).replace("grace: 200ms", "grace: 3s"))
        await town.submit(graph("paced", *costly("level", most=40)))
        await asyncio.sleep(42)
        assert set(Counter(town.asked).values()) == {1}
        for app in ("watch", "later", "paced"):
            assert [row["answered"] for row in await town.estimates(app)][4:6] == [20, 20]

    Town(tmp_path, 3).run(scenario)


def test_answers_survive_the_leader_and_a_resubmission_in_mid_period(tmp_path):
    async def scenario(town):
        town.entries, town.silent = ["host1", "host2"], lambda device: device < 2
        town.crowd = 40
        await town.submit(graph("watch", *fixed(40)))
        await asyncio.sleep(22 - town.world.now() % 10)
        town.kill(town.leader())
        await asyncio.sleep(10)
        await town.submit(graph("watch", *fixed(40), top="deadline: 3s"))
        await asyncio.sleep(10)
        assert [row["answered"] for row in await town.estimates()] == [19] * 6
        assert set(Counter(town.asked).values()) == {1}
        assert (await town.status())["readings"] == town.sent["level"]

    Town(tmp_path, 3).run(scenario)


def test_project_renames_fields_and_a_missing_field_is_reported(tmp_path):
    async def scenario(town):
        town.value = lambda device: {"a": device % 4, "clip": b"\0" * 100}
        parts = (
            "slim: {use: project, input: sample, fields: {b: a}}",
            "share: {use: weighted-aggregate, input: slim, field: b, statistic: share, above: 1.5}",
            "wrong: {use: weighted-aggregate, input: slim, field: a}",
        )
        await town.submit(graph("watch", fixed("100%")[0], *parts))
        await asyncio.sleep(12)
        assert [(row["component"], row["value"]) for row in await town.estimates()] == [
            ("share", pytest.approx(0.5))
        ] * 2
        assert "no number named a. Their fields: b" in (await town.status())["components"]["wrong"]["error"]

    Town(tmp_path).run(scenario)


def test_a_forgotten_devices_reading_goes_into_no_estimate(tmp_path):
    async def scenario(town):
        town.crowd, town.gatherings = 10, 1
        town.value = lambda device: 55.0 if device == 3 else 50.0
        town.silent = lambda device: device == 4  # which keeps the round open
        await town.submit(graph("watch", *fixed(10)))
        while town.sent["level"] < 9:
            await asyncio.sleep(0.5)
        await town.on(lambda host: host.node.forgetting.forget("phones", [3]))
        await asyncio.sleep(12)
        first, *_ = await town.estimates()
        assert (first["value"], first["answered"]) == (pytest.approx(50), 8)
        assert sorted((await town.history())[0].samples.device) == [0, 1, 2, *range(4, 10)]

    Town(tmp_path).run(scenario)


def test_a_round_is_sent_to_a_node_only_when_it_changes_or_the_node_has_restarted(tmp_path, monkeypatch):
    update, sent = DeviceRequests.update, []

    def noting(self, bids, bulletin=None):
        sent.extend((self._peer.id, state.devices is not None) for bid in bids for state in bid.rounds)
        update(self, bids, bulletin)

    async def scenario(town):
        town.silent = lambda device: True
        await town.submit(graph("watch", *fixed(4), period_s=100, ttl_s=200))
        while not sent:
            await asyncio.sleep(1)
        await asyncio.sleep(10)
        assert sorted(sent) == sorted((host.id, True) for host in town.up())
        sent.clear()
        await town.boot(name := town.follower().name)
        await asyncio.sleep(5)
        assert sent == [(town.hosts[name].id, True)]

    monkeypatch.setattr(DeviceRequests, "update", noting)
    Town(tmp_path, 3).run(scenario)
