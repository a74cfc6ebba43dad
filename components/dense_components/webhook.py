"""webhook"""

import base64
import json
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, field_validator

from dense.errors import DenseError, InputError
from dense.graph.component import Context, Notice, RetryLater, Sink
from dense.graph.settings import SecretName

_TIMEOUT_S = 15


class Webhook(Sink):
    """Posts each notice as a CloudEvent, signed as Standard Webhooks describes."""

    batch = 1

    url: str = Field(max_length=2000, description="Where to post")
    secret_env: SecretName | None = Field(None, description="The node's environment variable that holds the secret")
    _session: Any = PrivateAttr(None)

    @field_validator("url")
    @classmethod
    def _is_web_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
            raise ValueError("Give a whole address, starting with https:// or http://")
        return url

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
                async with self._session.post(self.url, data=body, headers=headers, allow_redirects=False) as reply:
                    status, pause_s = reply.status, _seconds(reply.headers.get("Retry-After", ""))
            except (aiohttp.ClientError, TimeoutError) as error:  # their text may hold the address and its credentials
                raise DenseError(f"No answer from {urlsplit(self.url).hostname} ({type(error).__name__})") from None
            if not 200 <= status < 300:
                raise RetryLater(pause_s, f"{urlsplit(self.url).hostname} answered {status}")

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
            secret = context.secret(self.secret_env)
            try:
                base64.b64decode(secret.removeprefix("whsec_"), validate=True)
                signer = standardwebhooks.Webhook(secret)
            except (ValueError, standardwebhooks.webhooks.EmptyWebhookSecretError):
                if secret.startswith("whsec_"):
                    raise InputError(f"{self.secret_env} starts with whsec_, so the rest must be base64.") from None
                signer = standardwebhooks.Webhook(secret.encode())
            headers["webhook-signature"] = signer.sign(notice_id, now, body)
        return headers


def _seconds(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date."""
    try:
        return float(int(retry_after[:12]))
    except ValueError:
        try:
            return parsedate_to_datetime(retry_after).timestamp() - datetime.now(UTC).timestamp()
        except (ValueError, OverflowError):
            return 0.0
