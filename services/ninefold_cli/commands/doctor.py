"""`doctor`: what works, and what does not."""

from typing import TYPE_CHECKING, Annotated

import typer

from ninefold_cli.doctor.finding import Finding
from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import say, say_json

if TYPE_CHECKING:
    from ninefold.party.party import Party


def doctor(
    partner: Annotated[str | None, typer.Argument(help="The partner to check. Default: all.")] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Check the bus, store, storage, certificates, API and versions, and each partner's round trip and bandwidth."""
    import logging

    from ninefold_cli.doctor.rounds import examine

    async def run(party: "Party") -> list[Finding]:
        findings = []
        async for finding in examine(party, partner):
            findings.append(finding)
            if not json:
                say(f"{finding.state:8} {finding.check:22} {finding.detail}")
        return findings

    logging.disable()  # the findings say what the clients would log
    findings = with_party(find_home(home), run)
    healthy = all(finding.state != "failed" for finding in findings)
    if json:
        checks = [{"check": one.check, "state": one.state, "detail": one.detail} | one.figures for one in findings]
        say_json({"ok": healthy, "checks": checks})
    raise typer.Exit(0 if healthy else 1)
