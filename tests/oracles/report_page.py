"""Points at the figures of a report in a browser, and reads what they show."""

import re

import numpy as np
from browser import download_svg

SVG = "{http://www.w3.org/2000/svg}"
NUMBER_PATTERN = r"-?\d+\.?\d*"


def locate_figure(page, name):
    return page.locator(f'[data-figure="{name}"]').first


def list_texts(page, name, selector="text"):
    return locate_figure(page, name).locator(selector).all_text_contents()


def parse_number(text):
    return float(text.replace(",", "").replace("\N{MINUS SIGN}", "-"))


def move_pointer(page, name, x, y):
    """Moves the mouse to a point of a figure, and returns that point's position in the viewport."""
    left, top = locate_figure(page, name).evaluate("""async (figure) => {
        figure.scrollIntoView({ block: "center" });
        await new Promise(requestAnimationFrame);
        return [figure.getBoundingClientRect().x, figure.getBoundingClientRect().y];
    }""")
    position = round(left + x), round(top + y)
    page.mouse.move(*position)
    return position


def click_figure(page, name, x, y):
    page.mouse.click(*move_pointer(page, name, x, y))


def read_tooltip(page, name, x, y):
    """Returns the title of the tooltip at a point of a figure, and its text for each row."""
    move_pointer(page, name, x, y)
    title, rows = page.locator("#tooltip:visible").evaluate("""(tooltip) => [
        tooltip.firstChild.textContent,
        [...tooltip.querySelectorAll("div")].map((row) => [row.firstChild.textContent, row.lastChild.textContent]),
    ]""")
    return title, dict(rows)


def read_table(page, selector):
    """Returns the other cells of each row of the tables in `selector`, by the row's first cell."""
    rows = page.eval_on_selector_all(
        f"{selector} tbody tr", "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    return {row[0]: row[1:] for row in rows}


def assert_shown(text, expected):
    """Asserts that `text` is `expected`, to the 4 digits or decimals that a page shows."""
    np.testing.assert_allclose(parse_number(text), expected, rtol=5e-4, atol=1e-4)


def parse_path(path):
    """Returns the points of each subpath of an SVG path that has only absolute coordinates."""
    return [
        np.array(re.findall(NUMBER_PATTERN, subpath), float).reshape(-1, 2) for subpath in path.split("M")[1:]
    ]


def read_network(page, name="network"):
    """Saves a network. Returns each node's position, and the start, control point and end of each edge."""
    root = download_svg(page, name)
    nodes = [[float(circle.get(key)) for key in ("cx", "cy")] for circle in root.iter(f"{SVG}circle")]
    curves = [parse_path(path.get("d"))[0] for path in root.findall(f".//{SVG}g[@class='edges']/*")]
    return np.array(nodes), np.array(curves)


def list_drawn_pairs(nodes, curves):
    """Returns the set of the pairs of nodes that `curves` join."""
    indices = {tuple(position): index for index, position in enumerate(nodes)}
    return {(indices[tuple(start)], indices[tuple(end)]) for start, _, end in curves}


def read_matrix_cell(page, name, size, row, column):
    """Returns the tooltip of a cell of a matrix that is not zoomed."""
    image = next(download_svg(page, name).iter(f"{SVG}image"))
    left, top, side = (float(image.get(key)) for key in ("x", "y", "width"))
    return read_tooltip(page, name, left + side * (column + 0.5) / size, top + side * (row + 0.5) / size)


def fit_axis(page, name, axis):
    """Returns the function from a pixel coordinate to a value, according to the axis's tick labels."""
    ticks = (
        locate_figure(page, name)
        .locator(f".{axis}-axis .tick")
        .evaluate_all("ticks => ticks.map((tick) => [tick.getAttribute('transform'), tick.textContent])")
    )
    pixels = [float(re.findall(NUMBER_PATTERN, transform)["xy".index(axis)]) for transform, _ in ticks]
    return np.polynomial.Polynomial.fit(pixels, [parse_number(text) for _, text in ticks], 1)


def find_pixel(page, name, x, y):
    """Returns the position in a plot of the point whose values are `x` and `y`."""
    return [(fit_axis(page, name, axis) - value).roots()[0] for axis, value in zip("xy", (x, y), strict=True)]


def read_lines(page, name, series_index=0):
    """Returns the values of the points of each unbroken part of a plot's line."""
    path = locate_figure(page, name).locator(".line").nth(series_index).get_attribute("d")
    to_x, to_y = (fit_axis(page, name, axis) for axis in "xy")
    return [np.column_stack([to_x(points[:, 0]), to_y(points[:, 1])]) for points in parse_path(path)]
