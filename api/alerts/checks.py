"""Reads addresses as people type them. No error repeats a URL or a secret."""

import base64
import re
import unicodedata

from yarl import URL

from headrace.dag_dsl import values
from headrace.dag_dsl.addresses import is_refused
from headrace.dag_dsl.errors import DefinitionError

MAX_URL_CHARS = 2048
MAX_SECRET_CHARS = 512
LINK_LOCAL = "The webhook's address is link-local or a cloud's metadata service, which is refused."

_EMAIL = re.compile(r"[\w!#$%&'*+/=^`{|}~-]+(\.[\w!#$%&'*+/=^`{|}~-]+)*@[\w-]+(\.[\w-]+)*", re.A)


def phone(text: str) -> str:
    number = re.sub(r"[\s().\u2010-\u2015-]", "", unicodedata.normalize("NFKC", text[:100]))
    if not re.fullmatch(r"\+?[0-9]{5,20}", number):
        raise DefinitionError(f"{text[:40]!r} is not a phone number. Write it like +8613800000000.")
    return number


def email(text: str) -> str:
    if len(text) > 254 or not _EMAIL.fullmatch(text):
        raise DefinitionError(
            f"{text[:80]!r} is not an e-mail address. Give one alone, like ops@example.com."
        )
    return text


def url(text: str, what: str, schemes: tuple[str, ...] = ("https", "http")) -> URL:
    values.check_text(what, text, MAX_URL_CHARS)
    try:
        parsed = URL(text.strip())
        sound = parsed.scheme in schemes and parsed.host and parsed.port != 0
    except ValueError:
        sound = False
    if not sound or not text.strip().isprintable() or " " in text.strip():
        raise DefinitionError(
            f"{what} is not a URL with a host and no spaces that starts with "
            f"{' or '.join(f'{scheme}://' for scheme in schemes)}."
        )
    return parsed


def webhook(text: str, what: str = "The webhook") -> URL:
    """A host that is a name is checked at each delivery, when it is looked up."""
    parsed = url(text, what)
    if re.fullmatch(r"[\d.]+|.*:.*", host := parsed.host or "") and is_refused(host):
        raise DefinitionError(LINK_LOCAL)
    return parsed


def masked(webhook: str) -> str:
    return f"{URL(webhook).origin()}/***"


def signing_key(secret: str) -> bytes:
    """As Standard Webhooks writes a key, or else the text itself."""
    values.check_text("The secret", secret, MAX_SECRET_CHARS)
    if not secret.isprintable():
        raise DefinitionError("The secret holds a control character; remove it.")
    if not secret.startswith("whsec_"):
        return secret.encode()
    text = secret.removeprefix("whsec_")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise DefinitionError("A secret that starts with whsec_ must go on in base64.") from None
