"""Erases sessions that nobody has written to for `retention_days`. Several gateways may do so at once."""

import asyncio
import logging
import time

from longtalk_server.gateway.rpc.service import Service

log = logging.getLogger(__name__)

_SWEEP_S = 3600
_DAY_S = 86_400


async def expire(service: Service) -> None:
    before = time.time() - service.settings.retention_days * _DAY_S
    while scopes := await asyncio.to_thread(service.store.sessions.unused_since, before):
        for scope in scopes:
            await service.coordinator.erase(scope, None, unused_since=before)


async def expire_forever(service: Service) -> None:
    while service.settings.retention_days:
        try:
            await expire(service)
        except Exception as error:
            log.warning("Expired sessions could not all be erased: %s", type(error).__name__)
        await asyncio.sleep(_SWEEP_S)
