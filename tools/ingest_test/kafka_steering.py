"""Checks the statements that steer a routine load, and what is shown of it."""

import json

from ingest_test.kafka_job import COMMAS, FROM_BEGINNING, Site, bracketed, lines, pairs


def pause(site: Site) -> None:
    topic = site.topic(2)
    topic.send(lines(range(3)))
    job = site.table(topic).create()
    job.catch_up(pairs(range(3)))
    assert "already exists" in (refusal := site.refusal(job.creation())), refusal

    job.steer("PAUSE")
    topic.send(lines(range(3, 5)), 0)
    topic.send(lines(range(5, 9)), 1)
    progress = job.listed("job_progress", "TABLE_NAME, STATE, KAFKA_PARTITION, NEXT_OFFSET, END_OFFSET, LAG_MESSAGES")
    job.wait_for(progress, [("t", "PAUSED", 0, 3, 5, 2), ("t", "PAUSED", 1, 0, 4, 4)], is_live=False)
    job.expect(job.listed("jobs", "TYPE, STATE, LAG_MESSAGES, LOADED_ROWS"), [("ROUTINE_LOAD", "PAUSED", 6, 3)])
    job.expect_rows(pairs(range(3)))
    shown = job.shown()
    assert (shown["State"], shown["TableName"], shown["DataSourceType"]) == ("PAUSED", "t", "KAFKA"), shown
    assert shown["PauseTime"] and "user" in shown["ReasonOfStateChanged"], shown
    assert json.loads(shown["Progress"]) == {"0": "2", "1": "OFFSET_ZERO"}, shown
    assert json.loads(shown["Lag"]) == {"0": 2, "1": 4}, shown
    assert json.loads(shown["Statistic"])["loadedRows"] == 3, shown

    job.steer("RESUME")
    job.catch_up(pairs(range(9)))
    job.expect(job.listed("jobs", "STATE, REASON, LAG_MESSAGES, LOADED_ROWS"), [("RUNNING", "", 0, 9)])


def stop(site: Site) -> None:
    topic = site.topic()
    topic.send(lines([1]))
    job = site.table(topic).create()
    job.catch_up(pairs([1]))
    job.steer("STOP")
    topic.send(lines([2]))
    job.expect_rows_stay(pairs([1]))
    assert not site.staffa.sql(f"SHOW ROUTINE LOAD FOR {job}")
    assert [row["State"] for row in site.staffa.sql(f"SHOW ALL ROUTINE LOAD FOR {job}")] == ["STOPPED"]
    assert "stopped" in (refusal := site.refusal(f"RESUME ROUTINE LOAD FOR {job}")), refusal

    job.create(source={})
    topic.send(lines([3]))
    job.catch_up(pairs([1, 3]))
    site.staffa.sql(f"DROP TABLE {job}")
    job.wait("the job to be cancelled", lambda: job.status()["STATE"], "CANCELLED", is_live=False)


def alter(site: Site) -> None:
    topic = site.topic(2)
    topic.send(lines([1, 2]))
    job = site.table(topic).create()
    job.catch_up(pairs([1, 2]))
    job.steer("ALTER", 'WHERE id <> 4 PROPERTIES ("max_batch_rows" = "2")')
    commits = int(job.status()["COMMITS"])
    topic.send(lines(range(3, 9)), 1)
    loaded = [1, 2, 3, 5, 6, 7, 8]
    job.catch_up(pairs(loaded))
    assert int(job.status()["COMMITS"]) >= commits + 3, job.status()

    for unfit, named in [('PROPERTIES ("max_bach_rows" = "2")', "max_bach_rows"), ("WHERE absent > 0", "absent")]:
        assert named in (refusal := site.refusal(f"ALTER ROUTINE LOAD FOR {job} {unfit}")), refusal

    # The partition that is not moved is still read.
    job.steer("ALTER", 'FROM KAFKA ("kafka_partitions" = "0", "kafka_offsets" = "1")')
    topic.send(lines([9]), 1)
    job.catch_up(pairs([*loaded, 2, 9]))

    other = site.topic(name="other")
    other.send(lines([10]))
    job.steer("PAUSE")
    job.steer("ALTER", f"FROM KAFKA {bracketed({'kafka_topic': other.name})}")
    assert job.status()["STATE"] == "PAUSED", job.status()
    job.steer("RESUME")
    job.wait_for_rows(pairs([*loaded, 2, 9, 10]))
    job.expect(job.listed("job_progress", "KAFKA_PARTITION, NEXT_OFFSET"), [(0, 1)])


def expired(site: Site) -> None:
    topic = site.topic(2)
    topic.send(lines(range(2)))
    job = site.table(topic).create()
    job.catch_up(pairs(range(2)))
    job.steer("PAUSE")
    topic.send(lines(range(2, 8)))
    topic.expire(0, before=5)
    for _ in range(2):
        job.steer("RESUME")
        reason = job.wait_for_pause()
        assert "expired" in reason and "partition 0 is at 2" in reason and "partition 1" not in reason, reason
        job.expect_rows(pairs(range(2)))

    topic.send(lines([8]), 1)
    job.steer("ALTER", 'FROM KAFKA ("kafka_partitions" = "0", "kafka_offsets" = "OFFSET_BEGINNING")')
    job.steer("RESUME")
    job.catch_up(pairs([0, 1, 5, 6, 7, 8]))


def group(site: Site) -> None:
    topic, name = site.topic(2), f"{site.database}-watchers"
    source = FROM_BEGINNING | {"property.group.id": name}
    topic.send(lines(range(3)), 0)
    topic.send(lines([3]), 1)
    job = site.table(topic).create(COMMAS, source)
    job.wait("the group's offsets", lambda: topic.group_offsets(name), [3, 1])
    topic.send(lines([4]), 1)
    job.wait("the group's next offsets", lambda: topic.group_offsets(name), [3, 2])
    # The group's offsets are never read.
    site.table(topic, "again").create(COMMAS, source).catch_up(pairs(range(5)))
