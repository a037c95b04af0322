"""The diffusion mean of a table of latitudes and longitudes, in degrees. It needs pandas."""

from __future__ import annotations

import argparse
import codecs
import csv
import io
import re
import sys
import unicodedata
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import symgeo as sg

SEPARATORS = ",;\t| "
HEADER_LINES = 200
LATITUDE_NAMES = {"lat", "latitude"}
LONGITUDE_NAMES = {"lon", "long", "lng", "longitude"}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
TOTALS = {"total", "totals", "subtotal", "grand total", "sum", "mean", "average"}
NUMBER = r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"


def words(name: str) -> list[str]:
    """The words of a column's name: "decimalLatitude (deg)" has three."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def matches(header: list[str], chosen: str | None, usual: set[str]) -> list[int]:
    """The columns that have the chosen name, or else the plainest of the usual names."""
    names = [name.strip().casefold() for name in header]
    if chosen is not None:
        return [i for i, name in enumerate(names) if name == chosen.strip().casefold()]
    plain = [i for i, name in enumerate(names) if name in usual]
    return plain or [i for i, name in enumerate(header) if usual.intersection(words(name))]


def find_header(lines: list[str], lat: str | None, lon: str | None) -> tuple[int, str, list[int]]:
    """The first line that names both columns, its separator, and their positions."""
    for separator in SEPARATORS:
        for number, line in enumerate(lines[:HEADER_LINES]):
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            found = matches(header, lat, LATITUDE_NAMES), matches(header, lon, LONGITUDE_NAMES)
            below = "".join(lines[number + 1 : number + 4]).strip()
            title = below and separator not in below
            if title or not all(found) or found[0] == found[1]:
                continue
            for option, columns in zip(("--lat", "--lon"), found, strict=True):
                names = [header[column] for column in columns]
                if len(names) > 1:
                    raise sg.SymgeoError(f"several columns could be meant, {names}. Pass {option}.")
                if {"rad", "radians"}.intersection(words(names[0])):
                    raise sg.SymgeoError(f"column {names[0]!r} is in radians. Give degrees.")
            return number, separator, [found[0][0], found[1][0]]
    raise sg.SymgeoError(
        f"no header names both a {lat or 'latitude'} and a {lon or 'longitude'} column. The file "
        f"starts with {lines[0][:100]!r}. Name them with --lat and --lon, or pass --encoding."
    )


def degrees(cell: str, where: str, hemispheres: str, limit: float) -> float:
    """An angle written as -26.4, -26,4 or 26.4°S."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").casefold()
    found = re.fullmatch(rf"([-+]?)({NUMBER})\s*°?\s*([{hemispheres}]?)", text)
    if text in MISSING:
        raise sg.SymgeoError(f"{where} is missing ({cell!r}). Fill it, or pass --skip-missing.")
    if not found or (found[1] and found[3]):
        raise sg.SymgeoError(f"{where} is {cell!r}, not a number of degrees such as -26.4.")
    size = float(found[2].replace(",", "."))
    if size > limit:
        hint = "Are latitude and longitude swapped?" if size <= 360 else "Is it in degrees?"
        raise sg.SymgeoError(f"{where} is {cell}, beyond ±{limit}°. {hint}")
    return -size if found[1] == "-" or found[3] == hemispheres[1] else size


def read_positions(
    text: str, lat: str | None = None, lon: str | None = None, skip_missing: bool = False
) -> np.ndarray:
    """Unit vectors from a table, whose header may lie below a title."""
    if not text.strip():
        raise sg.SymgeoError("the file is empty.")
    lines = text.split("\n")
    start, separator, columns = find_header(lines, lat, lon)
    table = pd.read_csv(
        io.StringIO("\n".join(lines[start:])),
        sep=separator,
        names=range(1 + max(line.count(separator) for line in lines[start:])),
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    header, *rows = table.map(str.strip).to_numpy().tolist()
    width = 1 + max(i for i, name in enumerate(header) if name)
    angles = []
    for number, row in enumerate(rows, start + 2):
        if any(row[width:]):
            raise sg.SymgeoError(
                f"row {number} has more values than the header has names. Quote any value "
                f"that holds {separator!r}, or name the extra column."
            )
        if TOTALS.intersection(cell.casefold().rstrip(":") for cell in row):
            raise sg.SymgeoError(f"row {number} is a total or an average of others. Delete it.")
        blank = not "".join(row).strip("`")  # or the fence round a table copied from Markdown
        if blank or (skip_missing and any(row[i].casefold() in MISSING for i in columns)):
            continue
        north, east = ((row[i], f"row {number} of column {header[i]!r}") for i in columns)
        angles.append((degrees(*north, "ns", 90), degrees(*east, "ew", 360)))
    if not angles:
        raise sg.SymgeoError("the table has a header but no rows of data.")
    return sg.from_latlon(*np.transpose(angles))


def encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(error) from None


def read_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", type=Path, help="a table of text with a header, such as a CSV file")
    add("--lat", help="the column of latitudes (default: lat or latitude)")
    add("--lon", help="the column of longitudes (default: lon, long, lng or longitude)")
    add("--axes", action="store_true", help="count each point and its antipode as the same")
    add("--skip-missing", action="store_true", help="leave out rows that lack a position")
    add(
        "--encoding",
        default="utf-8-sig",
        type=encoding,
        help="the file's text encoding (default: UTF-8)",
    )
    add("--backend", default="auto", choices=("auto", "numpy", "numba", "cuda"))
    add("--seed", type=int, default=0, help="for the Monte Carlo densities (default: 0)")
    add("--picture", default="mean_position.png", help="where to save it (default: %(default)s)")
    return parser.parse_args(arguments)


def report(options: argparse.Namespace) -> None:
    # Only the angles are read, so a stray byte in a place name does no harm.
    text = options.file.read_text(options.encoding, errors="replace")
    points = read_positions(text, options.lat, options.lon, options.skip_missing)
    space = sg.Projective(2) if options.axes else sg.Sphere(2)
    with warnings.catch_warnings(action="ignore", category=sg.AccuracyWarning):  # in the summary
        centre = sg.diffusion_mean(space, points, rng=options.seed, backend=options.backend)
    # Of an axis's two ends, name the one on the data's side.
    flip = options.axes and np.sum(points @ centre.mean) < 0
    lat, lon = sg.to_latlon(-centre.mean if flip else centre.mean)
    print(f"{'Axes' if options.axes else 'Directions'} on the unit sphere")
    print("  scalar curvature", space.scalar_curvature.expr)
    print("  Brownian drift  ", list(space.laplace_beltrami_drift.expr))
    print(f"\n{centre.summary()}\n")
    print(
        f"Mean position: latitude {lat:.4f}, longitude {lon:.4f}, "
        f"standard error {np.degrees(centre.stderr):.4g} degrees"
    )
    centre.plot()
    plt.savefig(options.picture, dpi=150)
    print(f"Saved {options.picture}")


def main(arguments: list[str] | None = None) -> None:
    options = read_options(arguments)
    try:
        report(options)
    except (ValueError, OSError, csv.Error) as error:
        sys.exit(f"{options.file}: {error}")


if __name__ == "__main__":
    main()
