"""The `email-mock` command."""

import click
import uvloop
from aiohttp import web
from pydantic import ValidationError

from email_mock.app import explain, make_app
from email_mock.mailbox import Behaviour, Mailbox


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--host", default="127.0.0.1")
@click.option("--port", type=click.IntRange(1, 65535), default=9080)
@click.option("--failure-rate", default=0.5, help="The share of requests to refuse, from 0 to 1.")
@click.option("--failure-status", default=406, help="The status of a refusal.")
@click.option("--latency", default=0.0, help="Seconds before each answer.")
@click.option("--seed", type=int, help="Makes the refusals repeatable.")
def main(host: str, port: int, seed: int | None, **behaviour: float) -> None:
    """A stand-in email service: answers any POST with 200 or 406 at random."""
    try:
        mailbox = Mailbox(Behaviour.model_validate(behaviour), seed)
    except ValidationError as error:
        raise click.ClickException(f"--{explain(error).replace('_', '-')}") from None
    try:
        web.run_app(
            make_app(mailbox, host),
            host=host,
            port=port,
            backlog=2048,
            access_log=None,
            shutdown_timeout=0.5,
            print=lambda _: click.echo(f"email-mock is listening on {host}:{port}", err=True),
            loop=uvloop.new_event_loop(),
        )
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
