"""Hits that more than a URL selects: the request's headers, or its body."""

from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import BROWSER, URL_COUNT, book, books, get, graphql_query, resource, search
from ..load.wrk import Wrk
from ..rounds import Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.proxy import Proxy
from ..servers.redis import Redis
from .common import hitting

ROUTES = [{"path": "/search", "cache_post": True}, {"path": "/graphql", "graphql": True}]


def only_tags(lab: Lab) -> None:
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), Redis(lab))
    plain = [get(book(number), client=BROWSER) for number in range(URL_COUNT)]
    timeless = [get(resource("timeless", number), client=BROWSER) for number in range(URL_COUNT)]
    contenders = {
        "plain hits": hitting(proxy, Wrk(lab, plain)),
        "only tags": hitting(proxy, Wrk(lab, timeless)),
    }
    _require_apart(proxy, timeless[0], get(resource("timeless", 0), {"Accept-Language": "fr"}, BROWSER))
    Race(lab, "Hits with a browser's headers", contenders).compare("only tags", "plain hits", 0.95)


def bodies(lab: Lab) -> None:
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), Redis(lab), {"routes": ROUTES})
    kinds = {"cached POST": search, "GraphQL": graphql_query}
    contenders = {"plain hits": hitting(proxy, Wrk(lab, books()))}
    for name, request in kinds.items():
        contenders[name] = hitting(proxy, Wrk(lab, [request(number) for number in range(URL_COUNT)]))
        _require_apart(proxy, request(0), request(1))
    race = Race(lab, "Hits on reads with a body", contenders)
    for name in kinds:
        race.compare(name, "plain hits", 0.7)


def _require_apart(proxy: Proxy, one: bytes, other: bytes) -> None:
    with Connection(proxy.port) as connection:
        require(connection.fetch_id(one) != connection.fetch_id(other), "different requests shared an entry")
