"""Hits that are compressed, encrypted or multiplexed, against the best peer that can do each."""

from functools import partial

from ..checks import require, wait_until
from ..lab import Lab
from ..load.h2load import H2load
from ..load.requests import COMPRESSED, LARGE_URL_COUNT, URL_COUNT, book, books
from ..load.wrk import Wrk
from ..rounds import Contender, Race
from ..servers import certificate, nginx, tagcache, varnish
from ..servers.origin import NginxOrigin
from ..servers.proxy import Proxy
from ..servers.redis import Redis
from ..units import KIB, size_text
from .common import WARM_PASSES, all_hits, all_whole_hits, hitting

SMALLEST_COMPRESSED = 256


def compressed(lab: Lab) -> None:
    origin = NginxOrigin(lab, lab.options.size(16 * KIB))
    work = f"Compressed {size_text(origin.body_size)} hits"
    if origin.body_size < SMALLEST_COMPRESSED:
        lab.findings.note(
            work, f"skipped, since bodies under {SMALLEST_COMPRESSED} bytes are not compressed."
        )
        return
    wrk = Wrk(lab, books(LARGE_URL_COUNT, COMPRESSED))

    def contender(proxy: Proxy) -> Contender:
        for _ in range(WARM_PASSES):
            wrk.sweep(proxy.url)
        wait_until(
            lambda: wrk.sweep(proxy.url) == LARGE_URL_COUNT, "every body to be compressed", 60, pause=0.2
        )
        return Contender(proxy, partial(wrk.run, proxy.url), all_hits)

    contenders = {
        "tagcache": contender(tagcache.start(lab, origin, Redis(lab))),
        "Varnish": contender(varnish.start(lab, origin, compress=True)),
        "nginx": contender(nginx.start(lab, origin, compress=True)),
    }
    race = Race(lab, work, contenders)
    for name, each in contenders.items():
        require(wrk.sweep(each.proxy.url) == LARGE_URL_COUNT, f"{name} stopped compressing")
    race.compare_with_best("tagcache", 1)
    sizes = (
        f"{name} {race.median(name, lambda sample: sample.load.bytes_received / sample.load.requests):,.0f}"
        for name in contenders
    )
    lab.findings.note(work, f"bytes in a response: {', '.join(sizes)}.")


def tls(lab: Lab) -> None:
    origin, identity = NginxOrigin(lab, lab.options.size()), certificate.create(lab)
    wrk = Wrk(lab, books())
    contenders = {
        "tagcache": hitting(tagcache.start(lab, origin, Redis(lab), tls=identity), wrk),
        "nginx": hitting(nginx.start(lab, origin, tls=identity), wrk),
    }
    Race(lab, "TLS hits", contenders).compare_with_best("tagcache", 1)


def http2(lab: Lab) -> None:
    origin = NginxOrigin(lab, lab.options.size())

    def contender(proxy: Proxy) -> Contender:
        h2load = H2load(lab, proxy.url, [book(number) for number in range(URL_COUNT)])
        for _ in range(WARM_PASSES):
            h2load.sweep()
        return Contender(proxy, h2load.run, partial(all_whole_hits, proxy))

    contenders = {
        "tagcache": contender(tagcache.start(lab, origin, Redis(lab))),
        "Varnish": contender(varnish.start(lab, origin)),
        "nginx": contender(nginx.start(lab, origin, http2=True)),
    }
    Race(lab, "HTTP/2 hits", contenders).compare_with_best("tagcache", 1)
