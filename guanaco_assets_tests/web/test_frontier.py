"""The leaderboard page's plot of rating against cost."""

import re

from guanaco_assets.lifecycle.views import quality_and_cost
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.web.measured import add_capacity, add_coherence


def test_with_a_price_the_page_follows_votes_and_latency_tables(door, monkeypatch):
    field = Field(door.site.installation)
    a, b, c, elsewhere = (field.deploy(name, model_name=f"<i>{name}", reward_repo=f"org/{name}") for name in "abcd")
    for name, wins, rate in ((a, 50, 10), (b, 90, 2), (c, 10, 1)):
        field.play(name, wins=wins, losses=100 - wins)
        add_capacity(door.registry, name, rate, within=None if name == b else 0.1)
    field.play(elsewhere, wins=50)
    add_capacity(door.registry, elsewhere, 99, target="p90<=2")
    add_capacity(door.registry, elsewhere, 99, hardware="h100")

    def plot(**query):
        page = door.browser().get("/", **query)
        assert page.status_code == 200
        return page.text.partition('id="frontier"')[2]

    def unbeaten():
        return re.findall(r'href="/submissions/([^"]+)"', plot())

    assert plot() == ""
    field.configure(price_per_hour=3.6)
    assert (unbeaten(), plot().count('class="beaten"'), plot(q="org")) == ([a, b], 1, "")
    assert all(words in plot() for words in ("0.100<small>0.0909 to 0.111", "no interval", "Left out: 2", "&lt;i&gt;a"))
    assert re.search(r'text-anchor="middle">0\.\d+<', plot())  # A tick of the costs.
    assert not re.search(r"<i>|\b(inf|nan)\b", plot())
    add_capacity(door.registry, c, 20)
    assert unbeaten() == [c, a, b]
    monkeypatch.setattr(quality_and_cost, "_UNBEATEN_SHOWN", 2)
    field.play(c, losses=1, refresh=False)
    assert (unbeaten(), "An even sample of 2 is drawn" in plot()) == ([c, b], True)
    field.play(c, wins=800, refresh=False)
    assert unbeaten() == [c, b]
    add_coherence(door.registry, c, passed=False)
    assert (unbeaten(), "Left out: 3" in plot()) == ([a, b], True)


def test_the_plot_and_the_comparison_give_one_answer(sqlite_door):
    field = Field(sqlite_door.site.installation)
    field.configure(price_per_hour=3.6)
    cheap, dear = (field.deploy(name, quantization=name) for name in ("q4", "q8"))
    add_capacity(field.registry, cheap, 10)
    add_capacity(field.registry, dear, 1)

    def beaten():
        browser = sqlite_door.browser()
        return 'class="beaten"' in browser.get("/").text, "beaten by" in browser.get("/compare", a=cheap, b=dear).text

    field.play(cheap, wins=5, against=dear)
    assert beaten() == (False, False)
    field.play(cheap, wins=900, losses=100)
    field.play(dear, wins=100, losses=900)
    assert beaten() == (True, True)
    field.play(dear, wins=50, against=cheap)  # The ratings are still far apart.
    assert beaten() == (False, False)
