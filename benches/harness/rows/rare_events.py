"""Whether the worked examples stay right through events and reads that the usual trace lacks."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress

from ..checks import require
from ..lab import Lab
from ..offload import caches, django_events, gitea_events
from ..offload.client import Answer, Request, call, send
from ..offload.django import Django
from ..offload.events import Script
from ..offload.gitea import Gitea
from ..offload.workload import Api, let_the_outbox_drain
from ..results import Unit, at_most

SENDERS = 4
URLS_NAMED = 5


def gitea(lab: Lab) -> None:
    api = Gitea(lab)
    _run(lab, api, gitea_events.script(api))


def django(lab: Lab) -> None:
    api = Django(lab)
    _run(lab, api, django_events.script(api))


def django_sql(lab: Lab) -> None:
    api = Django(lab, has_middleware=True)
    _run(lab, api, django_events.script(api))


def _run(lab: Lab, api: Api, script: Script) -> None:
    work, senders = f"Rare events on {api.name}", lab.enter_context(ThreadPoolExecutor(SENDERS))
    fleet = caches.start_fleet(lab, api, api.config).port

    def warm() -> int:
        return sum(answer.is_hit for answer in senders.map(partial(send, fleet), script.reads))

    truths: dict[Request, Answer] = {}

    def differs(read: Request) -> bool:
        answer, truths[read] = send(fleet, read), send(api.port, read)
        return answer != truths[read]

    def differing(reads: list[Request]) -> list[Request]:
        return list(compress(reads, senders.map(differs, reads)))

    hits = wrong = changed = 0
    require(not differing(script.reads), "an answer was wrong before any event")
    for name, event in script.events.items():
        hits += (warmed := warm())
        require(warmed > 0, f"nothing was cached before {name}")
        before = truths.copy()
        if isinstance(event, Request):
            call(fleet, event)
        else:
            api.postgres.execute(event)
            let_the_outbox_drain()
        if suspects := differing(script.reads):
            let_the_outbox_drain()  # A background job may have committed between the two reads.
        if stale := differing(suspects):
            wrong += len(stale)
            urls = ", ".join(f"`{url}`" for url in sorted({read.url for read in stale})[:URLS_NAMED])
            lab.findings.note(work, f"{len(stale)} wrong after {name}: {urls}")
            api.postgres.execute("SELECT tagcache.invalidate_all();")  # So that each counts once.
            let_the_outbox_drain()
            warm()
        changed += sum(truths[read] != before[read] for read in script.reads)
        if truths == before:
            lab.findings.note(work, f"{name} changed no answer")

    compared = len(script.events) * len(script.reads)
    lab.findings.add(work, "reads that were hits before an event", hits / compared, Unit.SHARE)
    lab.findings.add(work, "answers that an event changed", changed, Unit.COUNT)
    measure = f"wrong answers in {compared:,} reads after {len(script.events)} events"
    lab.findings.add(work, measure, wrong, Unit.COUNT, at_most(0))
