"""Checks that bad rows are kept, harm no others, and can be replayed."""

from ingest_test.kafka_job import COMMAS, Site, lines, pairs


def bad_rows(site: Site) -> None:
    topic = site.topic(2)
    topic.send(lines([1]), 0)
    job = site.table(topic).create()
    job.catch_up(pairs([1]))
    topic.send(["2,w2", "3,w3\n#4,w4\n5,w5"], 1)
    reason = job.wait_for_pause()
    assert "partition 1, offset 1" in reason and "#4" in reason, reason
    job.expect_rows(pairs([1, 2, 3, 5]))
    job.expect_rejected([(1, 1, b"#4,w4")])
    assert len(site.staffa.sql(job.shown()["TrackingSQL"])) == 1

    job.steer("RESUME")
    topic.send([b"6,\xff\xfe"], 0)
    job.wait_for_pause()
    both = [(1, 1, b"#4,w4"), (0, 1, b"6,\xff\xfe")]
    job.expect_rejected(both)
    job.expect(job.listed("jobs", "LOADED_ROWS, REJECTED_ROWS"), [(4, 2)])
    job.replay()
    job.expect_rejected(both)

    job.steer("ALTER", "COLUMNS (code, word, id = replace(code, '#', ''))")
    for _ in range(2):
        job.replay()
        job.expect_rows(pairs(range(1, 6)))
        job.expect_rejected(both[1:])
    site.staffa.sql(f"UPDATE _system.rejected_rows SET raw = '6,w6' WHERE database_name = '{site.database}'")
    job.replay()
    job.expect_rejected([])
    job.steer("RESUME")
    topic.send(["#7,w7"])
    job.catch_up(pairs(range(1, 8)))


def error_budget(site: Site) -> None:
    topic = site.topic()
    job = site.table(topic).create(f'{COMMAS} PROPERTIES ("max_error_number" = "2")')
    ratio = site.table(topic, "ratio").create(
        f'{COMMAS} PROPERTIES ("max_error_number" = "99", "max_filter_ratio" = "0.5")'
    )
    topic.send(["1,w1\nx,w\n2,w2\ny,w\n3,w3"])
    job.catch_up(pairs([1, 2, 3]))
    ratio.catch_up(pairs([1, 2, 3]))
    topic.send(["z,w"])
    for own in [job, ratio]:
        own.wait_for_pause()
        own.expect_rejected([(0, 0, b"x,w"), (0, 0, b"y,w"), (0, 1, b"z,w")])


def unclosed(site: Site) -> None:
    def whole(number: int) -> str:
        return f'{{"id": {number}, "word": "w{number}"}}'

    budget = '"max_error_number" = "99"'
    broken_csv = ['8,"open', '9,shut"x,', '"']
    broken_json = ['{"id": 8, "word": "w8"', '{"id": 9, "word": "open', '[{"id": 10}, {', "}", "text"]
    for name, clauses, good, broken in [
        ("quotes", f"{COMMAS} PROPERTIES ({budget})", lines(range(4)), broken_csv),
        ("braces", f'PROPERTIES ("format" = "json", {budget})', [whole(number) for number in range(6)], broken_json),
    ]:
        topic = site.topic(name=name)
        # They are there before the job, so that one batch holds them all.
        topic.send([*(message for pair in zip(good, broken, strict=False) for message in pair), good[-1]])
        job = site.table(topic, name).create(clauses)
        job.catch_up(pairs(range(len(good))))
        job.expect_rejected((0, 2 * index + 1, message.encode()) for index, message in enumerate(broken))
