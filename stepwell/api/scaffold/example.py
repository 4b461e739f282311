"""A made-up table, so that a new project runs before it has data of its own."""

import random

SOURCE = "data/example.csv"
TARGET = "price"
_PRICE_PER_AREA = {"centre": 5200, "harbour": 4100, "suburb": 2900}


def table(rows: int = 600) -> str:
    """Flats as CSV, with a price that follows from their area, age and district."""
    draw = random.Random(0)
    lines = [f"area,age,district,{TARGET}"]
    for _ in range(rows):
        area, age = draw.uniform(25, 160), draw.randrange(80)
        district = draw.choice(list(_PRICE_PER_AREA))
        price = area * _PRICE_PER_AREA[district] * (1 - age / 250) * draw.gauss(1, 0.04)
        lines.append(f"{area:.1f},{age},{district},{price:.0f}")
    return "\n".join(lines) + "\n"
