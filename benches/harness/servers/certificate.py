"""A self-signed certificate."""

from dataclasses import dataclass
from pathlib import Path

from ..lab import Lab
from ..process import output_of


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path


def create(lab: Lab) -> Certificate:
    home = lab.directory("tls")
    certificate = Certificate(home / "chain.pem", home / "key.pem")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    flags = ["-x509", *key, "-days", "1", "-subj", "/CN=localhost"]
    output_of(["openssl", "req", *flags, "-out", certificate.chain, "-keyout", certificate.key])
    return certificate
