"""Draws the README's picture from the definitions: .venv/bin/python docs/generate_graph.py > docs/graph.svg"""

from guanaco_assets import build_definitions, evaluation

WIDTH, HEIGHT, GAP_ACROSS, GAP_DOWN, MARGIN = 172, 48, 36, 12, 16
# The column, the row, and what the asset answers. The arrows come from the definitions.
PLACES = {
    "model_source": (0, 1, "Can it be served?"),
    "quantized_weights": (1, 1, "Stored once, in S3 or a folder"),
    "live_endpoint": (2, 0, "OpenAI's chat API"),
    "stress_report": (3, 0, "Does it hold up?"),
    "latency_table": (2, 1, "What does a reply cost?"),
    "coherence": (2, 2, "Is it broken?"),
    "sample_replies": (2, 3, "Made once, read by all"),
    "correctness": (3, 1.5, "Are its answers right?"),
    "family_friendly_score": (3, 2.5, "Is it safe?"),
    "judged_battles": (3, 3.5, "Is it better than ours?"),
    "judged_leaderboard": (4, 3.5, "Ratings with no voters"),
    "your_evaluation": (3, 4.5, "A function of yours"),
    "battles": (0, 4.5, "People's votes"),
    "leaderboard": (1, 4.5, "Whom to retire or promote"),
    "fleet": (0, 3, "What holds hardware now"),
}
STYLE = """\
rect { fill: #f6f8fa; stroke: #8c959f } path { fill: none; stroke: #8c959f; stroke-width: 1.5 }
text { font: 12px sans-serif; fill: #57606a; text-anchor: middle } .name { font: bold 12px monospace; fill: #1f2328 }"""


@evaluation
def your_evaluation(replies: object) -> dict[str, float]:
    return {}


def corner(name: str) -> tuple[float, float]:
    column, row, _ = PLACES[name]
    return MARGIN + column * (WIDTH + GAP_ACROSS), MARGIN + row * (HEIGHT + GAP_DOWN)


def arrow(parent: str, child: str) -> str:
    (left, start), (right, end) = corner(parent), corner(child)
    left, start, end = left + WIDTH, start + HEIGHT / 2, end + HEIGHT / 2
    middle = (left + right) / 2
    return f'<path d="M{left:g} {start:g}C{middle:g} {start:g} {middle:g} {end:g} {right:g} {end:g}m-5 -4l5 4l-5 4"/>'


def box(name: str) -> str:
    x, y = corner(name)
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{WIDTH}" height="{HEIGHT}" rx="8"/>'
        f'<text class="name" x="{x + WIDTH / 2:g}" y="{y + 20:g}">{name}</text>'
        f'<text x="{x + WIDTH / 2:g}" y="{y + 37:g}">{PLACES[name][2]}</text>'
    )


if __name__ == "__main__":
    graph = build_definitions(evaluations=[your_evaluation]).resolve_asset_graph()
    parents = {node.key.to_user_string(): sorted(node.parent_keys) for node in graph.asset_nodes}
    right, bottom = (max(ends) for ends in zip(*map(corner, parents), strict=True))
    size = f"{right + WIDTH + MARGIN:g} {bottom + HEIGHT + MARGIN:g}"
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}">\n<style>{STYLE}</style>')
    for name in sorted(parents):
        print(box(name), *(arrow(parent.to_user_string(), name) for parent in parents[name]), sep="\n")
    print("</svg>")
