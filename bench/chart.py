#!/usr/bin/env python3
"""Draw the table that `check.py --bench` prints as speed-ups: python bench/chart.py < TABLE > docs/performance.svg"""

import math
import sys

PEERS = (("DaCe", "#0072b2"), ("JAX", "#e69f00"))
LEFT, WIDTH, ROW, TOP = 210, 560, 20, 50
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def position(speed_up: float) -> float:
    return LEFT + WIDTH * math.log(speed_up / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def main() -> None:
    lines = [line.split() for line in sys.stdin]
    rows = [(words[0], float(words[5]), float(words[7])) for words in lines if len(words) == 8]
    rows.sort(key=lambda row: -row[2])
    bottom = TOP + ROW * len(rows)
    shapes = ['<rect width="100%" height="100%" fill="#fff"/>']
    for tick in TICKS:
        shapes.append(f'<path d="M{position(tick):.0f} {TOP}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        shapes.append(text(position(tick), TOP - 6, f"{tick}×", "middle"))
    for index, (peer, colour) in enumerate(PEERS):
        shapes.append(text(LEFT + 170 * index, 20, f"■ speed-up over {peer}", colour=colour))
    for number, (case, *speed_ups) in enumerate(rows):
        y = TOP + ROW * number
        shapes.append(text(LEFT - 8, y + 14, case, "end"))
        for index, speed_up in enumerate(speed_ups):
            if not math.isnan(speed_up):
                bar = f"M{position(1):.0f} {y + 6 + 8 * index}H{position(speed_up):.1f}"
                shapes.append(f'<path d="{bar}" stroke="{PEERS[index][1]}" stroke-width="7"/>')
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 10}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">', *shapes, sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
