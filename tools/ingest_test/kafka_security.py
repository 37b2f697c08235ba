"""Checks logins and TLS, and that no secret is shown."""

from ingest_test.kafka_broker import KEY_PASSWORD, PASSWORD, PROTOCOLS, SCRAMS, USER, Broker
from ingest_test.kafka_job import FROM_BEGINNING, Job, Properties, Site, bracketed, lines, pairs

WRONG_PASSWORD = "medlar-2-jelly"


def through(broker: Broker, listener: str, mechanism: str = "PLAIN") -> Properties:
    protocol = PROTOCOLS[listener].lower()
    passed = {"security.protocol": protocol}
    if "sasl" in protocol:
        passed |= {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": PASSWORD}
    if "ssl" in protocol:
        passed["ssl.ca.pem"] = broker.pem("authority.crt")
    if listener == "mutual":
        passed["ssl.certificate.pem"] = broker.pem("client.crt")
        passed |= {"ssl.key.pem": broker.pem("client.key"), "ssl.key.password": KEY_PASSWORD}
    properties = {f"property.{name}": value for name, value in passed.items()}
    return FROM_BEGINNING | properties | {"kafka_broker_list": broker.address(listener)}


def expect_no_secret(site: Site, job: Job, *replies: str) -> None:
    statements = [f"SHOW ALL ROUTINE LOAD FOR {job}", job.listed("jobs"), job.listed("job_progress")]
    texts = {statement: str(site.staffa.sql(statement)) for statement in statements}
    texts |= {str(node.log): node.log.read_text(errors="replace") for node in site.staffa.nodes}
    texts["an error"] = " ".join(replies)
    for secret in [PASSWORD, WRONG_PASSWORD, KEY_PASSWORD, site.broker.pem("client.key").splitlines()[1]]:
        for place, text in texts.items():
            assert secret not in text, f"{place} shows the secret {secret}"


def expect_loads(site: Site, ways: list[tuple[str, str]]) -> None:
    topic = site.topic()
    topic.send(lines(range(3)))
    for index, (listener, mechanism) in enumerate(ways):
        job = site.table(topic, f"{listener}{index}").create(source=through(site.broker, listener, mechanism))
        job.catch_up(pairs(range(3)))
        expect_no_secret(site, job)


def sasl(site: Site) -> None:
    expect_loads(site, [("sasl", mechanism) for mechanism in ["PLAIN", *SCRAMS]])


def tls(site: Site) -> None:
    expect_loads(site, [("tls", ""), ("mutual", ""), ("sasltls", "PLAIN"), ("sasltls", "SCRAM-SHA-512")])


def wrong_password(site: Site) -> None:
    job, wrong = site.table(site.topic()), {"property.sasl.password": WRONG_PASSWORD}
    refusals = [site.refusal(job.creation(source=through(site.broker, "sasl", "SCRAM-SHA-256") | wrong))]
    job.create(source=through(site.broker, "sasl"))
    refusals.append(site.refusal(f"ALTER ROUTINE LOAD FOR {job} FROM KAFKA {bracketed(wrong)}"))
    for refusal in refusals:
        assert "authentication" in refusal.lower(), refusal
    job.topic.send(lines([1]))
    job.catch_up(pairs([1]))
    expect_no_secret(site, job, *refusals)


def untrusted(site: Site) -> None:
    job, trusting = site.table(site.topic()), through(site.broker, "tls")
    system = {name: value for name, value in trusting.items() if name != "property.ssl.ca.pem"}
    refusals = []
    for source, cause in [
        (trusting | {"property.ssl.ca.pem": site.broker.pem("stranger.crt")}, "certificate verify failed"),
        (system, "certificate verify failed"),
        (system | {"property.ssl.ca.location": str(site.broker.folder / "authority.crt")}, "ssl.ca.pem"),
        (through(site.broker, "mutual") | {"property.ssl.key.password": WRONG_PASSWORD}, "ssl.key"),
    ]:
        refusals.append(site.refusal(job.creation(source=source)))
        assert cause in refusals[-1], refusals[-1]
    expect_no_secret(site, job, *refusals)
