"""The commands that work on the store directly. Whoever can open it may run them; no server need be up."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longtalk.cli.common import notes
from longtalk.cli.server import Config, Data, StoreUrl, server_code

if TYPE_CHECKING:
    from longtalk_server.store import Store

keys = typer.Typer(help="Manage API keys. Once there is one, every call needs one.", no_args_is_help=True)


@contextmanager
def _store(data: Path | None, url: str | None, config: Path | None) -> Iterator["Store"]:
    with server_code("Opening the store"):
        from longtalk_server.preflight import make_folder
        from longtalk_server.settings import load_settings
        from longtalk_server.store import Store

        settings = load_settings(config, data=data, store=url)
        if not settings.store.get_secret_value():
            make_folder(settings.data)
        with closing(Store(settings.store_url)) as store:
            store.migrate()
            yield store


def migrate(data: Data = None, store: StoreUrl = None, config: Config = None) -> None:
    """Bring the store's schema up to date. It is safe beside running servers and another migrate."""
    with _store(data, store, config):
        notes.print("The store is up to date.")


@keys.command()
def create(
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose sessions the key opens.")] = "default",
    data: Data = None,
    store: StoreUrl = None,
    config: Config = None,
) -> None:
    """Make a key and print it. It is not shown again."""
    with _store(data, store, config) as opened:
        from longtalk_server.gateway.inbound import identifier

        print(opened.keys.create(identifier("--tenant", tenant, required=True)))


@keys.command("list")
def list_keys(data: Data = None, store: StoreUrl = None, config: Config = None) -> None:
    """List the keys: id, tenant, date and state."""
    with _store(data, store, config) as opened:
        for key in opened.keys.all():
            day = datetime.fromtimestamp(key.created, UTC).date()
            print(key.id, key.tenant, day, "revoked" if key.revoked else "active", sep="\t")


@keys.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID")],
    data: Data = None,
    store: StoreUrl = None,
    config: Config = None,
) -> None:
    """Stop a key from working."""
    with _store(data, store, config) as opened:
        opened.keys.revoke(key_id)
