"""`headrace serve examples`, with a first run of the sum workflow.

This process is the server, so a signal stops the demo just as it stops `headrace serve`. A thread
triggers the run, on a socket that this process is seen to hold and so on no other server.
"""

import os
import shlex
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import click
import psutil

from headrace import cli
from headrace.cli import display
from headrace.client import Client
from headrace.client.home import Endpoint, Home
from headrace.dag_dsl.errors import HeadraceError

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
DIAGRAM = Path("sum.svg")
PATIENCE = 60


def listen_where_clients_look() -> None:
    """A HEADRACE_URL on loopback stands in for HEADRACE_HOST and HEADRACE_PORT."""
    if not os.environ.get("HEADRACE_URL"):
        return
    url = urlsplit(Endpoint().urls()[0])
    if url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1") and not url.path:
        for name, value in (("HEADRACE_HOST", url.hostname), ("HEADRACE_PORT", url.port or 80)):
            os.environ[name] = os.environ.get(name) or str(value)
        if os.environ["HEADRACE_PORT"].strip() == str(url.port or 80):
            return
    click.echo("HEADRACE_URL names another server. The demo leaves it alone and uses its own.")


def own_url() -> str:
    """Wait until this process's server is ready."""
    while True:
        for held in psutil.Process().net_connections("tcp"):
            if held.status == psutil.CONN_LISTEN:
                host, port = held.laddr.ip, held.laddr.port
                host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
                with suppress(OSError), closing(HTTPConnection(host, port)) as http:
                    http.request("GET", "/healthz")
                    if http.getresponse().status == 200:
                        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        time.sleep(0.05)


def run_sum(url: str) -> None:
    with Client(url) as client:
        run = client.trigger("sum", wait=PATIENCE)
        click.echo()
        display.show(run, as_json=False)
        if run.state != "succeeded":
            raise HeadraceError(f"The run of sum did not succeed: its state is {run.state}.")
        click.echo(f"\nResult: {run.nodes['job_c'].result}")
        try:
            DIAGRAM.write_bytes(client.diagram(run.id))
            click.echo(f"Diagram: {DIAGRAM.absolute()}")
        except (HeadraceError, OSError) as error:
            click.echo(f"No diagram: {error}", err=True)


def suggest_more(url: str) -> None:
    """Commands that work in another terminal, which may not have this one's variables."""
    home, namespace = Home().path, Endpoint().query().get("namespace", "default")
    program = os.path.relpath(Path(sys.executable).with_name("headrace"))
    trigger, query = [program, "trigger", "sum", "--wait"], {"wait": "10"}
    if os.environ.get("HEADRACE_URL"):
        trigger += ["--url", url]
    if os.environ.get("HEADRACE_HOME"):
        trigger += ["--home", str(home)]
    if namespace != "default":
        trigger += ["--namespace", namespace]
        query["namespace"] = namespace
    token, terminal = f"$(cat {shlex.quote(str(home / 'token'))})", "another terminal"
    if os.environ.get("HEADRACE_TOKEN"):
        token, terminal = "$HEADRACE_TOKEN", "a terminal with the same HEADRACE_TOKEN"
    address = shlex.quote(f"{url}/api/v1/workflows/sum/runs?{urlencode(query)}")
    click.echo(
        f"\nServing on {url} until Ctrl-C. Edit examples/sum.py, or try this in {terminal}:\n"
        f"  {shlex.join(trigger)}\n"
        f'  curl -X POST -H "Authorization: Bearer {token}" {address}'
    )


def main() -> None:
    failures: list[Exception] = []

    def tour() -> None:
        try:
            run_sum(url := own_url())
            suggest_more(url)
        except Exception as error:
            failures.append(error)
            os.kill(os.getpid(), signal.SIGTERM)

    # Closing the terminal stops the workers too, unless the demo runs under nohup.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    try:
        listen_where_clients_look()
        threading.Thread(target=tour, daemon=True).start()
        cli.main(["serve", str(EXAMPLES)], "headrace", standalone_mode=False)
    except click.Abort:
        sys.exit(130)
    except HeadraceError as error:
        sys.exit(f"Error: HEADRACE_URL: {error}")
    except click.ClickException as error:
        message = error.format_message()
        if "--" in message:
            message += "\nThe demo takes options as variables: HEADRACE_PORT=8766 make demo"
        sys.exit(f"Error: {message}")
    if failures:
        sys.exit(f"Error: {failures[0]}")


if __name__ == "__main__":
    main()
