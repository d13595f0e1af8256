"""The contract's calls about the memory of a user."""

import asyncio
from uuid import uuid4

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Coordinating
from longtalk_server.domain.events import Draft, Part
from longtalk_server.errors import NotFoundError
from longtalk_server.gateway.rpc import inbound, listing, outbound
from longtalk_server.memory.facts.entries import CORRECTS, FORGETS, note_id
from longtalk_server.store import Store
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope, owner_of


class UserCalls:
    """A part of `Service`. Remember and Forget are logged as messages of a session of their own."""

    store: Store
    coordinator: Coordinating

    async def list_users(self, tenant: str, request: pb.ListUsersRequest) -> pb.ListUsersResponse:
        return await asyncio.to_thread(listing.users, self.store, tenant, request)

    async def get_profile(self, tenant: str, request: pb.GetProfileRequest) -> pb.GetProfileResponse:
        await self.coordinator.await_profile(await self._known(tenant, request.user_id))
        return await asyncio.to_thread(listing.profile, self.store, tenant, request)

    async def search_user(self, tenant: str, request: pb.SearchUserRequest) -> pb.SearchUserResponse:
        query = inbound.search(request, across=True)
        found, degraded = await self.coordinator.search_user(
            await self._known(tenant, request.user_id), query
        )
        return pb.SearchUserResponse(hits=map(outbound.hit, found), degraded=degraded)

    async def remember(self, tenant: str, request: pb.RememberRequest) -> pb.RememberResponse:
        text = inbound.text("text", request.text, inbound.MAX_NOTE_CHARS).strip()
        item_id = await self._item(tenant, request) if request.item_id else ""
        note = Draft(
            role="user", parts=(Part("text", text),), metadata={CORRECTS: item_id} if item_id else {}
        )
        message_id = await self._log(tenant, request, note)
        return pb.RememberResponse(item_id=item_id or note_id(message_id))

    async def forget(self, tenant: str, request: pb.ForgetRequest) -> pb.ForgetResponse:
        await self._log(
            tenant, request, Draft(role="user", metadata={FORGETS: await self._item(tenant, request)})
        )
        return pb.ForgetResponse()

    async def set_private(self, tenant: str, request: pb.SetPrivateRequest) -> pb.SetPrivateResponse:
        await asyncio.to_thread(
            self.store.profiles.set_private, inbound.scope(tenant, request), request.private
        )
        return pb.SetPrivateResponse()

    async def _erase_user(self, tenant: str, user_id: str) -> pb.EraseResponse:
        """Every session leaves the store before any KV is dropped, since decode may be away."""
        sessions = await asyncio.to_thread(self.store.sessions.of_user, tenant, user_id, everything=True)
        receipts = [await self.coordinator.erase(session.scope, None, waits=False) for session in sessions]
        for session in sessions:
            await self.coordinator.erase(session.scope, None)
        return pb.EraseResponse(
            sessions=sum(erased.sessions for erased in receipts),
            messages=sum(erased.messages for erased in receipts),
        )

    async def _known(self, tenant: str, user_id: str) -> Scope:
        notes = inbound.notes_of(tenant, user_id)
        await asyncio.to_thread(self.store.sessions.require_user, tenant, user_id)
        return notes

    async def _item(self, tenant: str, request: pb.RememberRequest | pb.ForgetRequest) -> str:
        item_id = inbound.identifier("item_id", request.item_id, required=True)
        await self.coordinator.await_profile(await self._known(tenant, request.user_id))
        entries = await asyncio.to_thread(self.store.profiles.whole, owner_of(tenant, request.user_id))
        if all(entry.id != item_id for entry in entries):
            raise NotFoundError(f"The user {request.user_id!r} has no item {item_id!r}.")
        return item_id

    async def _log(self, tenant: str, request: pb.RememberRequest | pb.ForgetRequest, note: Draft) -> str:
        notes = inbound.notes_of(tenant, request.user_id)
        request_id = inbound.identifier("request_id", request.request_id) or uuid4().hex
        receipt = await self.coordinator.append(Request.of(notes, request_id, note), (note,), None)
        await self.coordinator.await_profile(notes)
        return receipt.ids[0]
