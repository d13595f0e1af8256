"""The hourly sweep for `retention_days`, `explain_days` and `watch_days`. Gateways may run it at once."""

import asyncio
import logging
import time

from longtalk_server.gateway.rpc.service import Service

log = logging.getLogger(__name__)

_SWEEP_S = 3600
_RETRY_S = 60
_DAY_S = 86_400


async def expire(service: Service) -> None:
    store, settings, after = service.store, service.settings, ""
    before = time.time() - settings.explain_days * _DAY_S
    while settings.explain_days and (after := await asyncio.to_thread(store.expiry.sweep, before, after)):
        pass
    before = time.time() - settings.watch_days * _DAY_S
    while settings.watch_days and await asyncio.to_thread(store.changes.expire, before):
        pass
    before = time.time() - settings.retention_days * _DAY_S
    while settings.retention_days and (
        scopes := await asyncio.to_thread(store.sessions.unused_since, before)
    ):
        for scope in scopes:
            await service.coordinator.erase(scope, None, unused_since=before, waits=False)


async def expire_forever(service: Service) -> None:
    while True:
        try:
            await expire(service)
        except Exception as error:
            log.warning("The sweep for what has expired was cut short: %s", type(error).__name__)
            await asyncio.sleep(_RETRY_S)
        else:
            await asyncio.sleep(_SWEEP_S)
