"""Keeps a judge's address, its errors and a private judge's name from all but admins.

It works on what is read, so it also covers the logs and errors that earlier releases stored.
"""

import re
from urllib.parse import urlsplit

from guanaco_assets.registry.evaluations import JUDGED, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.settings import Settings

JUDGES_LINE = "Judge: "  # Begins each line that a judge's own workers add to the log of the model being judged.
_FOR_ADMINS = "Only an admin can read why, since the cause may be the judge's."
# Nearly anything can go wrong with a judge, so every failure of a step that uses one is held back, but for a
# count of the model's own unusable replies.
_OF_THE_MODEL = r"\d+ of \d+ replies were |Of \d+ requests, "
_FAILURE = re.compile(
    rf"((?:{asset_of(Purpose.SCORE)}|{asset_of(JUDGED)}) (?:failed|was interrupted): )(?!{_OF_THE_MODEL}).*"
    r"|\bThe (?:\w+ )?judge(?:'s model)? (?:at |model |cannot be used).*",
    re.DOTALL,
)
_NAME = r"\b(guard|chat|reward) \((?:{})[^,)]*"
_NOT_ON_THE_HUB = re.compile(_NAME.format(r"local/|s3[/:]|[/.~]"))
_ANY_NAME = re.compile(_NAME.format(""))


def is_about_the_judge(entry: str) -> bool:
    return entry.startswith(JUDGES_LINE)


def without_the_judges_details(text: str, settings: Settings) -> str:
    text = _FAILURE.sub(lambda found: f"{found[1] or ''}{_FOR_ADMINS}", text)
    for url in filter(None, (settings.guard_url, settings.battle_judge_url)):  # A team's evaluation may ask it too.
        if (host := urlsplit(url).hostname) and host in text:
            port = rf"\S*\b{urlsplit(url).port}\b" if urlsplit(url).port else ""
            text = re.sub(
                rf"(?:\w+://(?:\S*@)?|host='){re.escape(host)}(?:', )?{port}\S*", "[the judge's address]", text
            )
    return (_ANY_NAME if settings.guard_hf_token else _NOT_ON_THE_HUB).sub(r"\1 (a private model", text)
