"""The component `webhook`, which posts notices to an address."""

import base64
import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr

from dense.client.failover import retry_after_s
from dense.core.errors import DenseError, InputError
from dense.core.proxy import proxy_for
from dense.graph.component import Context, Notice, NoticeRefused, ReceiverGone, RetryLater, Sink
from dense.graph.settings import SecretName

_TIMEOUT_S = 15
_REFUSALS = (400, 406, 413, 415, 422)  # of the notice itself. Any other failure may pass, or be put right


def _check_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
        raise ValueError("Give a whole address, starting with https:// or http://")
    return url


WebAddress = Annotated[str, Field(max_length=2000), AfterValidator(_check_address)]


class Webhook(Sink):
    """Posts each notice as a CloudEvent, signed as Standard Webhooks describes."""

    batch = 1

    url: WebAddress = Field(description="Where to post")
    secret_env: SecretName | None = Field(None, description="The node's environment variable that holds the secret")
    _session: Any = PrivateAttr(None)

    def check(self, context: Context) -> None:
        self._headers(context, "", "")

    async def deliver(self, notices: list[Notice], context: Context) -> None:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(_TIMEOUT_S), cookie_jar=aiohttp.DummyCookieJar()
        )
        for notice in notices:
            body = json.dumps(notice)
            headers = self._headers(context, notice["id"], body)
            try:
                async with self._session.post(
                    self.url, data=body, headers=headers, proxy=proxy_for(self.url), allow_redirects=False
                ) as reply:
                    status, pause_s = reply.status, retry_after_s(reply.headers.get("Retry-After", ""))
            except (aiohttp.ClientError, TimeoutError) as error:  # their text may hold the address and its credentials
                raise DenseError(f"No answer from {urlsplit(self.url).hostname} ({type(error).__name__})") from None
            answer = f"{urlsplit(self.url).hostname} answered {status}"
            if status in _REFUSALS:
                raise NoticeRefused(answer)
            if status == 410:
                raise ReceiverGone(answer)
            if not 200 <= status < 300:
                raise RetryLater(pause_s, answer)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _headers(self, context: Context, notice_id: str, body: str) -> dict[str, str]:
        import standardwebhooks

        now = datetime.now(UTC)
        headers = {
            "Content-Type": "application/cloudevents+json; charset=utf-8",
            "webhook-id": notice_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self.secret_env is not None:
            signer = standardwebhooks.Webhook(_key(self.secret_env, context.secret(self.secret_env)))
            headers["webhook-signature"] = signer.sign(notice_id, now, body)
        return headers


def _key(name: str, secret: str) -> bytes:
    """Decode a signing key: base64, padded or not, often after whsec_. Any other text is the key itself."""
    text = secret.removeprefix("whsec_").rstrip("=")
    if re.fullmatch("[A-Za-z0-9+/]+", text) and len(text) % 4 != 1:
        return base64.b64decode(text + "==")
    if secret.startswith("whsec_"):
        raise InputError(f"{name} starts with whsec_, so the rest must be base64.")
    return secret.encode()
