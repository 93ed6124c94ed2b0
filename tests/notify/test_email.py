"""Warnings of low credit, sent to a real SMTP server."""

import email
import email.policy
import socket
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.checks import eventually

PASSWORD = "correct/horse@battery"


@pytest.fixture
def mailbox(authority):
    """Needs STARTTLS and a password, and turns each message away the first time."""
    deferred, messages = set(), []

    async def handle(_server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if message["Message-ID"] not in deferred:
            deferred.add(message["Message-ID"])
            return "451 Try again later"
        messages.append((envelope.rcpt_tos, message))
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    controller = Controller(
        SimpleNamespace(handle_DATA=handle),
        hostname="127.0.0.1",
        port=port,
        server_hostname="localhost",
        ready_timeout=30,
        tls_context=authority[1],
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *call: AuthResult(success=call[-1] == (b"stint", PASSWORD.encode()), handled=False),
    )
    controller.start()
    yield f"smtp://stint:{quote(PASSWORD, safe='')}@127.0.0.1:{port}?tls=required", messages
    controller.stop()


def test_low_and_empty_credit_are_emailed_and_retried(make_server, mailbox, authority):
    url, messages = mailbox
    server = make_server(
        env={"STINT_SMTP_URL": url, "SSL_CERT_FILE": str(authority[0])},
        smtp_from="Stint <stint@example.com>",
        notify_email="ops@example.com, boss@example.com",
        notify_retry_speedup=600,
    )
    key = server.create_key(account="lab")
    server.command("credit", "add", "0.00008", "--account", "lab")
    with server.client(key) as runtime:
        runtime.sandboxes.create()
        eventually(lambda: len(messages) == 2, "both warnings", 90)

    assert sorted(message["Subject"] for _, message in messages) == [
        "Stint: the account lab has run out of credit",
        "Stint: the account lab is low on credit",
    ]
    for recipients, message in messages:
        assert recipients == ["ops@example.com", "boss@example.com"]
        assert "Spent a day: $0.0000" in message.get_content()
    assert "Try again later" in server.logs()
    assert "horse" not in server.logs() + server.command("serve", "--help").stdout + server.command("audit").stdout


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("smtp-url = 'smtps://a:horse@127.0.0.1'", "smtp-from"),
        ("smtp-url = 'smtps://a:horse@127.0.0.1", "SMTP"),
        ("smtp-url = 'a:horse@127.0.0.1'\nsmtp-from = 'a@example.com'\nnotify-email = 'b@example.com'", "smtp-url"),
        ("smtp-url = 'smtps://a:horse@127.0.0.1'\nsmtp-from = 'a@example.com'\nnotify-email = 'b'", "notify-email"),
        ("network-reachable = '127.0.0.1/99'", "network-reachable"),
    ],
)
def test_a_bad_setting_is_named_without_the_password(server, tmp_path, settings, named):
    (tmp_path / "stint.toml").write_text(settings)
    done = server.command("serve", "--config", str(tmp_path / "stint.toml"), check=False)
    assert done.returncode == 1
    assert named in done.stderr
    assert "horse" not in done.stderr
