"""`dense token`."""

import io
import sys
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import typer

from dense.cli.connection import KeyOption, NodeOption, TokenOption, ask
from dense.cli.console import say
from dense.core.errors import InputError

app = typer.Typer()

_FIELDS = {"viewer": ["role"], "operator": ["role"], "gateway": ["role", "stream"], "device": ["role", "stream", "id"]}
_PHONE_APPS = {  # each app's route, and the placeholders that it fills in
    "Traccar Client": ("traccar", ""),
    "OwnTracks": ("owntracks", ""),
    "Overland": ("overland", ""),
    "OsmAnd": ("osmand", "?lat={0}&lon={1}&timestamp={2}&accuracy={3}&speed={5}"),
    "GPSLogger": ("gpslogger", "?lat=%LAT&lon=%LON&timestamp=%TIMESTAMP&accuracy=%ACC&speed=%SPD&batt=%BATT"),
}


@app.command(rich_help_panel="Nodes")
def token(
    holder: Annotated[
        list[str], typer.Argument(metavar="HOLDER...", help="viewer, operator, gateway STREAM, or device STREAM ID.")
    ],
    revoke: Annotated[
        bool, typer.Option("--revoke", help="End every token made so far for this holder, or the one token given.")
    ] = False,
    node: NodeOption = None,
    key: KeyOption = None,
    token: TokenOption = None,
) -> None:
    """Make a token, or revoke tokens. Only the token goes to standard output; how to use it goes to standard error."""
    fields = _FIELDS.get(holder[0], ["token"] if revoke else [])
    if len(fields) != len(holder):
        raise InputError("Say whom it is for: viewer, operator, gateway STREAM, or device STREAM ID.")
    wanted = dict(zip(fields, holder, strict=True))
    if revoke:
        ask(node, key, token, "POST", "/v1/revocations", wanted)
        say("Revoked that token." if "token" in wanted else f"Revoked every token so far for: {' '.join(holder)}.")
        return
    made = ask(node, key, token, "POST", "/v1/tokens", wanted)
    say(made["token"])
    print("", *_instructions(wanted, made), sep="\n", file=sys.stderr)


def _instructions(holder: dict[str, str], made: dict[str, Any]) -> list[str]:
    url, token, stream = made["url"], made["token"], holder.get("stream")
    if stream is None:
        return ["For commands, set DENSE_TOKEN to it. In a browser, open:", f"  {url}/#token={token}"]
    lines = [f"Send fixes, with 'Authorization: Bearer TOKEN', to {url}/v1/fixes/{stream}"]
    if "id" not in holder:
        lines.append(f"A Traccar server, with forward.type=json, forwards to {url}/v1/traccar-forward/{stream}/{token}")
    else:
        page = f"{url}/phone#{urlencode({'stream': stream, 'token': token})}"
        lines += [
            "Or give a tracking app its server address:",
            *(f"  {name}: {url}/v1/{route}/{stream}/{token}{query}" for name, (route, query) in _PHONE_APPS.items()),
            f"Or open this on the phone, which can also answer requests for readings: {page}",
            _qr_code(page),
        ]
        if urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1"):
            lines.append("No phone can reach this address. Start the node with --http and --public-url that one can.")
    if not made["stream_in_use"]:
        lines.append(f"No application reads the stream {stream} yet. Until one does, its fixes are refused.")
    return lines


def _qr_code(text: str) -> str:
    import segno

    drawing = io.StringIO()
    segno.make_qr(text, error="l").terminal(drawing, border=2, compact=True)
    return drawing.getvalue().rstrip("\n")
