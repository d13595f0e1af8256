"""API keys. Only a key's hash is kept; being random, it needs no slow one."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from sqlalchemy import Engine, insert, select, update

from longtalk_server.errors import NotFoundError
from longtalk_server.store.schema import api_keys


@dataclass(frozen=True, slots=True)
class Key:
    id: str
    hash: str
    tenant: str
    created: float
    revoked: bool


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keys:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def create(self, tenant: str) -> str:
        """Returns the secret, which begins with the key's id and cannot be had again."""
        key_id = f"lt_{secrets.token_hex(4)}"
        secret = f"{key_id}_{secrets.token_hex(24)}"
        row = {
            "id": key_id,
            "hash": hash_of(secret),
            "tenant": tenant,
            "created": time.time(),
            "revoked": False,
        }
        with self._engine.begin() as connection:
            connection.execute(insert(api_keys).values(row))
        return secret

    def revoke(self, key_id: str) -> None:
        """The row stays, so that revoking the last key does not open the server to all."""
        with self._engine.begin() as connection:
            if not connection.execute(update(api_keys).filter_by(id=key_id).values(revoked=True)).rowcount:
                raise NotFoundError(f"There is no key with the id {key_id[:11]!r}.")

    def all(self) -> list[Key]:
        with self._engine.connect() as connection:
            return [
                Key(**row._mapping)
                for row in connection.execute(select(api_keys).order_by(api_keys.c.created))
            ]
