"""Hits that are kept apart by credential or by identity."""

from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import URL_COUNT, bearer, books, get, resource
from ..load.wrk import Wrk
from ..rounds import Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis
from .common import hitting

USERS = 200
ROUTES = [
    {"path": "/mine/{id}", "credentials": "partition"},
    {"path": "/team/{id}", "identity": {"path": "/whoami", "header": "X-Partition"}},
]


def run(lab: Lab) -> None:
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), Redis(lab), {"routes": ROUTES})
    users = [bearer(user) for user in range(USERS)]

    def signed_in(route: str) -> Wrk:
        return Wrk(lab, [get(resource(route, number), users[number % USERS]) for number in range(URL_COUNT)])

    contenders = {
        "anonymous": hitting(proxy, Wrk(lab, books())),
        "per credential": hitting(proxy, signed_in("mine")),
        "per identity": hitting(proxy, signed_in("team")),
    }
    # The origin puts users in teams by their token's last character.
    teams = {user["Authorization"][-1] for user in users}
    with Connection(proxy.port) as connection:
        for path, expected in (("/mine/0", USERS), ("/team/0", len(teams))):
            entries = len({connection.fetch_id(get(path, user)) for user in users})
            require(entries == expected, f"{USERS} users got {entries} entries for {path}, not {expected}")
    race = Race(lab, "Hits with credentials", contenders)
    race.compare("per credential", "anonymous", 0.85)
    race.compare("per identity", "anonymous", 0.85)
