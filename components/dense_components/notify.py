"""The component `notify`, which sends sentences to a chat, a phone or a mailbox."""

import asyncio
import json
import subprocess
import sys
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from dense.client.failover import retry_after_s
from dense.core.errors import DenseError, InputError
from dense.graph.component import Context, Notice, NoticeRefused, Port, Sink
from dense.graph.messages import ENDED_TEXT, TEXT, check_text
from dense.graph.settings import ONE_OR_MORE, SecretName
from dense_components.webhook import WebAddress, failure_of

_TIMEOUT_S = 25
_CALL = sys.executable, "-P", "-m", "dense_components.apprise_call"

Text = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(check_text)]
Moments = Annotated[list[Literal["started", "unusual", "ended"]], ONE_OR_MORE]


class Notify(Sink):
    """Sends sentences about events to Slack, Teams, Telegram, ntfy, mail or any other service that Apprise knows.

    The leader chooses and words the messages, by these settings: see `dense.graph.messages`.
    """

    inputs = (Port.EVENTS,)
    batch = 10_000  # about the most notices in one summary

    url_env: SecretName = Field(description="The node's environment variable that holds an Apprise URL")
    when: Moments = Field(["unusual", "ended"], description="Any of started, unusual and ended")
    text: Text = Field(TEXT, description="The message when an event starts or becomes unusual")
    ended_text: Text = Field(ENDED_TEXT, description="The message when it ends")
    dashboard: WebAddress | None = Field(None, description="Where links lead. The leader's public URL, if absent")

    def check(self, context: Context) -> None:
        done = subprocess.run(_CALL, input=self._request(context, None), capture_output=True, check=False)
        if _outcome(done.returncode, done.stdout) is None:
            raise InputError(
                f"{self.url_env} holds no address that Apprise can use. Give a Slack or Teams webhook's own address, "
                "or one such as ntfys://HOST/TOPIC, tgram://BOT_TOKEN/CHAT_ID or mailtos://USER:PASSWORD@HOST."
            )

    async def deliver(self, notices: list[Notice], context: Context) -> None:
        for message in notices:
            outcome = await self._call(self._request(context, message["data"]))
            if outcome["sent"]:
                continue
            if outcome["refused"]:
                raise NoticeRefused(outcome["reason"])
            raise failure_of(outcome["status"], outcome["reason"], retry_after_s(outcome["retry_after"]))

    def _request(self, context: Context, message: dict[str, str] | None) -> bytes:
        """Ask Apprise to send a message or, with none, only to read the address."""
        return json.dumps({"url": context.secret(self.url_env).strip(), "message": message}).encode()

    async def _call(self, request: bytes) -> Any:
        process = await asyncio.create_subprocess_exec(*_CALL, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        try:
            printed, _ = await asyncio.wait_for(process.communicate(request), _TIMEOUT_S)
        except TimeoutError:
            raise DenseError(f"The service in {self.url_env} gave no answer within {_TIMEOUT_S} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return _outcome(process.returncode, printed)


def _outcome(status: int | None, printed: bytes) -> Any:
    if status:  # its traceback is not shown, since it may hold the address
        raise DenseError(f"Apprise failed, with exit status {status}")
    return json.loads(printed)
