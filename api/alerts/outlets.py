"""The mail server and the SMS gateway, which all namespaces of a server share."""

from dataclasses import dataclass, field

from headrace.dag_dsl.errors import DefinitionError

from . import checks

SMTP_SCHEMES = ("smtp", "smtps", "smtp+plain")


@dataclass(frozen=True)
class Outlets:
    smtp: str | None = field(default=None, repr=False)
    mail_from: str | None = None
    sms_webhook: str | None = field(default=None, repr=False)
    sms_secret: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.smtp:
            if checks.url(self.smtp, "--smtp", SMTP_SCHEMES).path_qs.strip("/"):
                raise DefinitionError("--smtp takes no path. Quote a / in its password as %2F.")
            if not self.mail_from:
                raise DefinitionError("--smtp needs --mail-from, the address that mail comes from.")
            checks.email(self.mail_from)
        if self.sms_webhook:
            checks.webhook(self.sms_webhook, "--sms-webhook")
        if self.sms_secret:
            checks.signing_key(self.sms_secret)
