"""The report for a pull request, as a Markdown parser reads it."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from guanaco_assets.cli.printing import markdown
from guanaco_assets.cli.printing.comparison_markdown import as_markdown
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.answered import answer, write_sums
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.lifecycle.test_paired_comparison import compare, judge

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "@octocat #1 | `a` ``` <b>x</b> [a](http://b.c) \\| *a*\n````\n# b\n"
# What GitHub acts on outside code: mentions, issues, addresses, emoji and formulas.
ACTIVE = re.compile(r"@\w|#\d|GH-\d|://|www\.[a-z]|:\w+:|\$\S")
PIECES = [*"`|\\*_~<>[]()!#@$&:-+=.,1a \n", "```", "www.", "http://", "GH-1", "&amp;", "<b>", "1. ", "    "]


def text_in(token):
    assert {one.type for one in token.children} <= {"text", "code_inline"}
    assert not any(ACTIVE.search(one.content) for one in token.children if one.type == "text")
    return "".join(one.content for one in token.children)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join).filter(str.strip))
def test_any_text_stays_text_in_a_paragraph_a_cell_and_a_block(text):
    line = " ".join(text.split())
    opening, inside, _ = PARSER.parse(markdown.inline(text))
    assert (opening.type, text_in(inside)) == ("paragraph_open", line)
    cells = PARSER.parse("\n".join(markdown.table([text, "b"], [[text, "d"]])))
    assert [text_in(one) for one in cells if one.children] == [line, "b", line, "d"]
    assert [(one.type, one.content) for one in PARSER.parse(markdown.block(text))] == [("fence", f"{text}\n")]


def test_the_conclusion_comes_first_and_nobodys_text_is_markup(tmp_path):
    with Site(tmp_path, conversations_file=write_sums(tmp_path, text=MARKUP)) as site:
        ours = site.installation
        new = answer(ours, Field(ours).deploy("new", model_name="@team | <b>*new*"), range(20), says=MARKUP)
        found = compare(ours, new, answer(ours, "base"))
        tokens = PARSER.parse(as_markdown(found, ours.settings))
    tokens[1].children = [one for one in tokens[1].children if not one.type.startswith("strong")]
    texts = [text_in(one) for one in tokens if one.children]
    assert (texts[0], "@team | <b>*new*" in texts[0]) == (found.conclusion, True)
    assert [
        text_in(tokens[n + 1]) for n, one in enumerate(tokens) if (one.type, one.tag) == ("heading_open", "h3")
    ] == [
        *("On the same cases", "Side by side", "Quality against cost"),
        *("Where @team | <b>*new* is worse than base on correctness: 20 of 60 cases", "Setup"),
    ]
    assert [one.content for one in tokens if one.type == "fence"].count(f"{MARKUP}\n") == 5


def test_it_holds_no_key_address_or_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VENDOR_KEY", "vendor-secret-1")
    judged = {
        "battle_judge": "/srv/my judges/big",
        "battle_judge_url": "http://127.0.0.1:7",
        "guard_api_key": "guard-secret",
    }
    with Site(tmp_path, conversations_file=write_sums(tmp_path)) as site:
        ours = site.installation
        says = f"vendor-secret-1 guard-secret 127.0.0.1:9 127.0.0.1:7 {site.home}/logs /srv/my judges/big /usr/bin/ls"
        answer(ours, "a", range(9), says=says, model="/srv/private models/tuned", key_env="VENDOR_KEY")
        judge(ours, "a", answer(ours, "b"), "ab" * 5)
        found = compare(ours, "a", "b").model_copy(update={"judge": "reward (/srv/earlier/judge)"})
        report = as_markdown(found, type(ours.settings)(**site.settings, **judged))
    assert not re.search(rf"secret|127\.0|/srv|private|judges|{re.escape(str(tmp_path))}", report)
    assert [words in report for words in ("…/tuned", "…/judge)", "/usr/bin/ls")] == [True] * 3


def test_it_fits_in_a_comment_with_its_setup(tmp_path):
    with Site(tmp_path, conversations_file=write_sums(tmp_path, 20, text="😀" * 700)) as site:
        ours = site.installation
        names = [answer(ours, f"m{n}", range(n % 2, 20, 2), says="😀" * 5000) for n in range(6)]
        report = as_markdown(compare(ours, *names), ours.settings)
    assert (len(report.encode()) <= 65_536, "left out for length" in report, "#### Case" in report) == (True,) * 3
    assert "<h3>Setup</h3>" in PARSER.render(report)
