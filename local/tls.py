"""A server's certificate."""

import re
import ssl
from pathlib import Path
from typing import NamedTuple

from headrace.dag_dsl.errors import DefinitionError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class Certificate(NamedTuple):
    context: ssl.SSLContext
    #: The server's own certificate without its chain, for local commands and workers to trust.
    pem: str


def load_certificate(cert: Path | None, key: Path | None) -> Certificate | None:
    if cert is None:
        if key:
            raise DefinitionError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, password="")  # Without one, OpenSSL would prompt.
        return Certificate(context, _CERTIFICATE.findall(cert.read_bytes())[0].decode())
    except (OSError, IndexError) as error:
        raise DefinitionError(
            f"Can't serve TLS with {cert} and {key or 'no --tls-key'}: {error}. Give a PEM "
            "certificate, followed by its chain, and its own PEM key with no passphrase."
        ) from None
