"""The contract's calls about the memory of a user."""

import asyncio
from dataclasses import replace
from uuid import uuid4

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Coordinating
from longtalk_server.domain.events import Draft, Part, in_zone
from longtalk_server.errors import NotFoundError
from longtalk_server.gateway.rpc import hides, inbound, listing, outbound
from longtalk_server.memory.journal.entries import CORRECTS, note_id
from longtalk_server.runtime.tenants import Tenants
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope, owner_of


class UserCalls:
    """A part of `Service`. What Remember stores is a message in a session of its own."""

    tenants: Tenants[Settings]
    store: Store
    coordinator: Coordinating

    async def list_users(self, tenant: str, request: pb.ListUsersRequest) -> pb.ListUsersResponse:
        return await asyncio.to_thread(listing.users, self.store, tenant, request)

    async def get_profile(self, tenant: str, request: pb.GetProfileRequest) -> pb.GetProfileResponse:
        await self.coordinator.await_profile(await self._known(tenant, request.user_id))
        return await asyncio.to_thread(listing.profile, self.store, tenant, request)

    async def search_user(self, tenant: str, request: pb.SearchUserRequest) -> pb.SearchUserResponse:
        query = replace(inbound.search(request, across=True), withholds_secrets=request.withhold_secrets)
        found, degraded = await self.coordinator.search_user(
            await self._known(tenant, request.user_id), query
        )
        return pb.SearchUserResponse(hits=map(outbound.hit, found), degraded=degraded)

    async def remember(self, tenant: str, request: pb.RememberRequest) -> pb.RememberResponse:
        text = inbound.text("text", request.text, inbound.MAX_NOTE_CHARS).strip()
        item_id = inbound.identifier("item_id", request.item_id)
        time = inbound.moment(request.time, "time") if request.time else None
        if item_id and not time:
            await self._require_item(tenant, request.user_id, item_id)
        metadata = {CORRECTS: item_id} if item_id else {}
        note = Draft(role="user", parts=(Part("text", text),), metadata=metadata, time=time)
        notes = inbound.notes_of(tenant, request.user_id)
        drafts = in_zone([note], inbound.timezone(request, self.tenants.of(tenant)))
        once = hides.hiding(Request.of(notes, _request_id(request), note), request.hidden)
        receipt = await self.coordinator.append(once, drafts, None)
        if not time:
            await self.coordinator.await_profile(notes)
        return pb.RememberResponse(item_id=item_id or note_id(receipt.ids[0]), note_id=receipt.ids[0])

    async def forget(self, tenant: str, request: pb.ForgetRequest) -> pb.ForgetResponse:
        item_id = inbound.identifier("item_id", request.item_id, required=True)
        await self.coordinator.await_profile(notes := await self._known(tenant, request.user_id))
        hide_id, similar = await self.coordinator.forget(notes, item_id, _request_id(request))
        await self.coordinator.await_profile(notes)
        items = await asyncio.to_thread(listing.items, self.store, notes, similar)
        return pb.ForgetResponse(hide_id=hide_id, similar=items)

    async def list_hides(self, tenant: str, request: pb.ListHidesRequest) -> pb.ListHidesResponse:
        return await asyncio.to_thread(hides.listed, self.store, tenant, request)

    async def unhide(self, tenant: str, request: pb.UnhideRequest) -> pb.UnhideResponse:
        await asyncio.to_thread(hides.undo, self.store, tenant, request)
        return pb.UnhideResponse()

    async def restore_hides(self, tenant: str, request: pb.RestoreHidesRequest) -> pb.RestoreHidesResponse:
        await asyncio.to_thread(hides.restore, self.store, tenant, request)
        return pb.RestoreHidesResponse()

    async def set_private(self, tenant: str, request: pb.SetPrivateRequest) -> pb.SetPrivateResponse:
        await asyncio.to_thread(
            self.store.profiles.set_private, inbound.scope(tenant, request), request.private
        )
        return pb.SetPrivateResponse()

    async def _known(self, tenant: str, user_id: str) -> Scope:
        notes = inbound.notes_of(tenant, user_id)
        await asyncio.to_thread(self.store.sessions.require_user, tenant, user_id)
        return notes

    async def _require_item(self, tenant: str, user_id: str, item_id: str) -> None:
        await self.coordinator.await_profile(await self._known(tenant, user_id))
        entries = await asyncio.to_thread(self.store.profiles.whole, owner_of(tenant, user_id))
        if all(entry.id != item_id for entry in entries):
            raise NotFoundError(f"The user {user_id!r} has no item {item_id!r}.")


def _request_id(request: pb.RememberRequest | pb.ForgetRequest) -> str:
    return inbound.identifier("request_id", request.request_id) or uuid4().hex
