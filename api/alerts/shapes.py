"""An alert as each kind of receiver wants it. Users' text never becomes a mention or markup."""

import base64
import hmac
import html
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from yarl import URL

from headrace.client.wire.alerts import AlertMessage

from .checks import signing_key

_MAX_CHAT_CHARS = 2500
_MAX_SMS_CHARS = 300
#: Chats have no escape for these, so they get the full-width forms, which read the same.
_DISARMED = str.maketrans("@<>", "＠＜＞")


class Post(NamedTuple):
    url: URL
    body: bytes
    headers: dict[str, str]


class Shape(NamedTuple):
    #: Takes the message, the URL, the secret and the time in seconds.
    build: Callable[[AlertMessage, URL, str | None, float], Post]
    hosts: tuple[str, ...] = ()
    #: The fields of an answer's code and message, if it reports errors inside a 200.
    verdict: tuple[str, str] | None = None


def text_of(message: AlertMessage) -> str:
    """It starts with "Headrace", which a chat robot can take as its keyword."""
    lines = [f"Headrace: {message.title}", message.detail]
    if message.run_id:
        lines.append(f"Run: {message.run_id}")
    if message.namespace != "default":
        lines.append(f"Namespace: {message.namespace}")
    return "\n".join(lines)


def sms(message: AlertMessage, phone: str, url: URL, secret: str | None, now: float) -> Post:
    more = {"phone": phone, "text": text_of(message)[:_MAX_SMS_CHARS]}
    return _signed(message.id, msgspec.structs.asdict(message) | more, url, secret, now)


def _webhook(message: AlertMessage, url: URL, secret: str | None, now: float) -> Post:
    return _signed(message.id, message, url, secret, now)


def _signed(alert_id: str, document: object, url: URL, secret: str | None, now: float) -> Post:
    """As the Standard Webhooks specification has it."""
    post = _post(url, document)
    post.headers.update({"webhook-id": alert_id, "webhook-timestamp": str(int(now))})
    if secret:
        signed = f"{alert_id}.{int(now)}.".encode() + post.body
        post.headers["webhook-signature"] = f"v1,{_sign(signing_key(secret), signed)}"
    return post


def _slack(message: AlertMessage, url: URL, _: str | None, __: float) -> Post:
    text = html.escape(text_of(message)[:_MAX_CHAT_CHARS].replace("@", "＠"), quote=False)
    plain = dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), False)
    return _post(url, {"text": text, **plain})


def _dingtalk(message: AlertMessage, url: URL, secret: str | None, now: float) -> Post:
    if secret:
        stamp = str(int(now * 1000))
        sign = _sign(secret.encode(), f"{stamp}\n{secret}".encode())
        url = url.update_query(timestamp=stamp, sign=sign)
    text = {"content": _disarmed(message)}
    return _post(url, {"msgtype": "text", "text": text, "at": {"isAtAll": False}})


def _feishu(message: AlertMessage, url: URL, secret: str | None, now: float) -> Post:
    # A text element of a post is literal, where a plain text message would read [links](...).
    post = {"content": [[{"tag": "text", "text": _disarmed(message)}]]}
    document: dict[str, Any] = {"msg_type": "post", "content": {"post": {"zh_cn": post}}}
    if secret:
        # Feishu takes the time and the secret as the key, and signs an empty message.
        stamp = str(int(now))
        document |= {"timestamp": stamp, "sign": _sign(f"{stamp}\n{secret}".encode(), b"")}
    return _post(url, document)


def _disarmed(message: AlertMessage) -> str:
    return text_of(message)[:_MAX_CHAT_CHARS].translate(_DISARMED)


def _post(url: URL, document: object) -> Post:
    headers = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "Headrace"}
    return Post(url, msgspec.json.encode(document), headers)


def _sign(key: bytes, message: bytes) -> str:
    return base64.b64encode(hmac.digest(key, message, "sha256")).decode()


SHAPES = {
    "webhook": Shape(_webhook),
    "slack": Shape(_slack, ("hooks.slack.com", "hooks.slack-gov.com")),
    "dingtalk": Shape(_dingtalk, ("oapi.dingtalk.com",), ("errcode", "errmsg")),
    "feishu": Shape(_feishu, ("open.feishu.cn", "open.larksuite.com"), ("code", "msg")),
}


def format_for(url: URL) -> str:
    return next((name for name, shape in SHAPES.items() if url.host in shape.hosts), "webhook")
