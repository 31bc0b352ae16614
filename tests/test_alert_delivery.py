"""Contacts, and what their receivers get, on a real server with receivers on loopback."""

import base64
import email
import email.policy
import hmac
import json
import socket
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from headrace.api.alerts import checks, sending, shapes
from headrace.api.alerts.outlets import Outlets
from headrace.dag_dsl import Alerts, App, DefinitionError, Fail, addresses
from headrace.dag_dsl.errors import ConflictError, NotFoundError
from tests.support.ports import free_port
from tests.support.receiver import Receiver
from tests.support.site import Site, eventually, kill
from tests.support.stage import Stage

KEY = "whsec_" + base64.b64encode(b"marker of a key, 24 long").decode()
NAME = "=?utf-8?q?x=0D=0ABcc:_eve@example.com?= <!channel> 订单"
ERROR = '<!here> @all <at user_id="all">x</at> *b* & [x](y)\r\n.\r\nBcc: eve@example.com'


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    inbox = Inbox()
    smtp = Controller(inbox, hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    smtp.start()
    with Receiver() as gateway, Site(tmp_path_factory.mktemp("alerts")) as site:
        site.serve(
            *("--smtp", f"smtp+plain://127.0.0.1:{smtp.port}", "--mail-from", "hr@example.com"),
            *("--sms-webhook", f"{gateway.url}/sms", "--sms-secret", KEY),
        )
        yield SimpleNamespace(site=site, gateway=gateway, inbox=inbox, smtp=smtp)
        assert "Traceback" not in site.log()
    smtp.stop()


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made


@pytest.fixture
def stage(world):
    """Its app has a job that fails, and whose name and error are full of markup."""

    def fail():
        raise Fail(ERROR)

    with Stage(world.site) as made:
        app = App("shop")
        app.job(fail, name=NAME)
        made.host(app)
        yield made


def alert(stage, **contact):
    """Fail a run whose app has this contact, and wait for each channel to have been tried."""
    stage.client.set_contact("ann", **contact)
    stage.client.set_app_contacts("shop", "ann")
    run, _ = stage.finish(NAME)
    eventually(lambda: all(each.attempts for each in stage.client.alerts().items))
    return run, stage.client.alerts().items


def signature(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def test_a_webhook_is_signed_as_standard_webhooks_verifies(stage, receiver):
    run, [sent] = alert(stage, webhook=f"{receiver.url}/hook", secret=KEY)
    [posted] = receiver.at("/hook")
    message = Webhook(KEY).verify(posted.body, dict(posted.headers))
    assert (sent.state, sent.id) == ("delivered", posted.headers["webhook-id"])
    assert (message["kind"], message["run_id"]) == ("failure", run.id)
    assert (message["namespace"], message["subject"]) == (stage.namespace, f"shop/{NAME}")
    assert ERROR in message["detail"]


def test_mail_and_sms_reach_the_contact_alone(stage, world):
    run, sent = alert(stage, email=" ann@example.com ", phone="+86 (138) 0000-0000")
    assert {(each.channel, each.state) for each in sent} == {
        ("email", "delivered"),
        ("sms", "delivered"),
    }
    envelope = world.inbox[-1]
    letter = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, letter["Bcc"]) == (["ann@example.com"], None)
    assert "\n" not in letter["Subject"]
    assert letter["Subject"].endswith("<!channel> 订单' failed")
    assert letter.get_content_type() == "text/plain"
    assert ERROR in letter.get_content()
    posted = world.gateway.at("/sms")[-1]
    message = Webhook(KEY).verify(posted.body, dict(posted.headers))
    assert (message["phone"], message["run_id"]) == ("+8613800000000", run.id)


async def test_mail_is_not_sent_in_the_clear_unless_that_is_asked_for(world):
    outlets = Outlets(f"smtp://me:marker@127.0.0.1:{world.smtp.port}", "hr@example.com")
    message = SimpleNamespace(id="1", title="t", detail="", run_id=None, namespace="default")
    message.created_at = email.utils.localtime()
    with pytest.raises(sending.DeliveryError, match="STARTTLS"):
        await sending.mail(outlets, "ann@example.com", message)


def test_slack_gets_no_mention_and_no_markup(stage, receiver):
    alert(stage, webhook=f"{receiver.url}/slack", format="Slack")
    body = receiver.at("/slack")[0].json
    assert body["mrkdwn"] is False
    assert "&lt;!here&gt;" in body["text"]
    assert not set("<>@") & set(body["text"])


def test_dingtalk_is_signed_in_its_query(stage, receiver):
    receiver.answers["/robot"] = 200, b'{"errcode": 0, "errmsg": "ok"}'
    url = f"{receiver.url}/robot?access_token=abc"
    _, [sent] = alert(stage, webhook=url, format="dingtalk", secret="SECret")
    [posted] = receiver.at("/robot")
    stamp = posted.query["timestamp"]
    assert (sent.state, len(stamp), posted.query["access_token"]) == ("delivered", 13, "abc")
    assert posted.query["sign"] == signature("SECret", f"{stamp}\nSECret")
    assert (posted.json["msgtype"], posted.json["at"]) == ("text", {"isAtAll": False})
    assert "＠all" in posted.json["text"]["content"]


def test_feishu_is_signed_in_its_body(stage, receiver):
    receiver.answers["/bot"] = 200, b'{"code": 0, "msg": "success", "data": {}}'
    _, [sent] = alert(stage, webhook=f"{receiver.url}/bot", format="feishu", secret="s3")
    body = receiver.at("/bot")[0].json
    assert (sent.state, len(body["timestamp"])) == ("delivered", 10)
    assert body["sign"] == signature(f"{body['timestamp']}\ns3", "")
    [[element]] = body["content"]["post"]["zh_cn"]["content"]
    assert element["tag"] == "text"
    assert not set("<>@") & set(element["text"])


@pytest.mark.parametrize(
    ("format", "status", "answer", "error"),
    [
        ("dingtalk", 200, b'{"errcode": 300001, "errmsg": "marker-t is bad"}', "300001: *** is"),
        ("feishu", 200, b'{"code": 19021, "msg": "marker-s at marker-p"}', "19021: *** at ***"),
        ("feishu", 200, b"<html>", "has no 'code'"),
        ("webhook", 404, b"Cannot POST /marker-p", "answered 404"),
        ("webhook", 307, b"", "Redirects are not followed"),
    ],
)
def test_a_refusal_is_shown_and_credentials_never_are(
    stage, receiver, format, status, answer, error
):
    receiver.answers["/marker-p"] = status, answer
    url = f"{receiver.url.replace('//', '//me:marker-u@')}/marker-p?token=marker-t"
    shown = stage.client.set_contact("ann", webhook=url, format=format, secret="marker-s")
    [sent] = stage.client.test_contact("ann")
    assert (sent.state, shown.webhook, shown.signed) == ("failed", f"{receiver.url}/***", True)
    assert error in sent.error
    assert [each.path for each in receiver.posted] == ["/marker-p"]
    pages = [stage.http("GET", path).body for path in ("/contacts", "/alerts", "/operations")]
    assert b"contact.set" in pages[-1]
    assert "marker" not in f"{pages} {stage.site.log()}"


def test_a_receiver_that_hangs_or_is_gone_holds_up_no_other(stage, receiver):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        gone = f"http://127.0.0.1:{unheard.getsockname()[1]}/x"
        for name, url in {"a": f"{receiver.url}/hang", "b": gone, "c": f"{receiver.url}/c"}.items():
            stage.client.set_contact(name, webhook=url)
        stage.client.set_app_contacts("shop", "a, b, c")
        runs = [stage.finish(NAME)[0].id for _ in range(5)]
        assert [each.json["run_id"] for each in receiver.at("/c", 5)] == runs
        assert {each.state for each in stage.client.alerts(contact="a").items} == {"pending"}
        error = eventually(lambda: stage.client.alerts(contact="b").items[-1].error)
        assert error == "Can't connect to 127.0.0.1: Connection refused."
        stage.client.set_contact("b", webhook=f"{receiver.url}/mended")
        assert {each.json["run_id"] for each in receiver.at("/mended", 5)} == set(runs)
    stage.client.remove_contact("a")


def test_an_alert_outlives_a_crash_and_keeps_its_id(site, receiver):
    receiver.answers["/hook"] = 503, b""
    server = site.serve()
    with Stage(site) as stage:
        app = App("shop")
        app.job(lambda: 1, name="job", alerts=Alerts("ann, nobody", on="success"))
        stage.host(app)
        stage.client.set_contact("ann", webhook=f"{receiver.url}/hook", phone="12345")
        stage.finish("job")
        receiver.at("/hook", 1)
        kill(server)
        del receiver.answers["/hook"]
        site.serve()
        [sent] = eventually(lambda: stage.client.alerts(state="delivered").items)
        assert {each.headers["webhook-id"] for each in receiver.at("/hook", 2)} == {sent.id}
        unknown, sms = (each.error for each in stage.client.alerts(state="failed").items)
        assert "no contact or group 'nobody'" in unknown
        assert "--sms-webhook" in sms


@pytest.mark.parametrize("address", ["169.254.0.7", "fe80::7", "::ffff:169.254.0.7"])
def test_a_link_local_address_is_refused_before_there_is_a_socket(address):
    with pytest.raises(DefinitionError, match="link-local"):
        checks.webhook(f"http://[{address}]/" if ":" in address else f"http://{address}/")
    with pytest.raises(addresses.RefusedAddressError):
        addresses.checked_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 80)))


async def test_each_delivery_asks_the_address_rule(receiver, monkeypatch):
    monkeypatch.setattr(addresses, "is_refused", lambda address: address == "127.0.0.1")
    async with sending.new_session() as http:
        with pytest.raises(sending.DeliveryError, match="link-local") as refusal:
            await sending.post(http, shapes.Post(checks.webhook(receiver.url), b"", {}), None)
    assert refusal.value.final
    assert not receiver.posted


def test_the_format_is_told_from_the_host():
    hosts = "hooks.slack.com", "OAPI.dingtalk.com", "open.feishu.cn", "example.com"
    formats = [shapes.format_for(checks.webhook(f"https://{host}/x")) for host in hosts]
    assert formats == ["slack", "dingtalk", "feishu", "webhook"]


def test_bad_contacts_are_refused_without_repeating_a_credential(stage):
    for fields, message in [
        ({}, "needs a phone"),
        ({"email": "a@example.com\r\nBcc: eve@example.com"}, "not an e-mail address"),
        ({"email": "a@example.com, b@example.com"}, "not an e-mail address"),
        ({"phone": "call me"}, "not a phone number"),
        ({"webhook": "ftp://127.0.0.1/marker"}, "starts with https://"),
        ({"webhook": "http://127.0.0.1:marker/"}, "not a URL"),
        ({"webhook": "http://127.0.0.1/" + "marker" * 400}, "the limit is 2,048"),
        ({"phone": "12345", "secret": "whsec_marker!"}, "base64"),
        ({"phone": "12345", "format": "slak"}, "Did you mean 'slack'"),
        ({"phone": "12345", "rate": 0}, "rate must be"),
    ]:
        with pytest.raises(DefinitionError, match=message) as refusal:
            stage.client.set_contact("ann", **fields)
        assert "marker" not in str(refusal.value)
    assert stage.client.contacts() == []


def test_contacts_groups_and_defaults_stay_consistent(stage, receiver):
    client = stage.client
    shown = client.set_contact("ann", webhook=f"{receiver.url}/hook", secret=KEY, phone="12345")
    changed = client.set_contact("ann", webhook=shown.webhook, phone=None, rate=3)
    assert (changed.phone, changed.signed, changed.rate) == (None, True, 3)
    assert [each.state for each in client.test_contact("ann")] == ["delivered"]
    assert receiver.at("/hook")[0].json["kind"] == "test"
    client.set_contact("bob", email="bob@example.com")
    client.set_contact_group("ops", ["bob", "ann"])
    client.set_app_contacts("shop", ["ops", "bob"])
    with pytest.raises(NotFoundError, match="Did you mean 'ann'"):
        client.set_contact_group("ops", "anne")
    with pytest.raises(ConflictError, match="A group is named"):
        client.set_contact("ops", phone="12345")
    with pytest.raises(ConflictError, match="only contacts"):
        client.set_contact_group("all", "ops")
    client.remove_contact("bob")
    assert [each.members for each in client.contact_groups()] == [["ann"]]
    client.set_contact_group("ops", None)
    assert [each.members for each in client.app_contacts()] == [[]]
    kinds = [each.type for each in client.operations(target="contacts/bob").items]
    assert kinds == ["contact.remove", "contact.set"]
    assert stage.site.client.contacts() == []


def test_the_commands_manage_contacts_and_list_alerts(stage, receiver):
    done = stage.cli("contact", "set", "ann", "--webhook", f"{receiver.url}/marker")
    assert f"{receiver.url}/***" in done.stdout
    assert stage.cli("contact", "app", "shop", "ann").returncode == 0
    assert stage.client.app_contacts()[0].members == ["ann"]
    receiver.answers["/marker"] = 500, b""
    done = stage.cli("contact", "test", "ann")
    assert (done.returncode, "answered 500" in done.stdout) == (1, True)
    [listed] = json.loads(stage.cli("alerts", "--state", "failed", "--json").stdout)
    assert listed["kind"] == "test"
