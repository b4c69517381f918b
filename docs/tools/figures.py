"""Write the manual's figures to `docs/figures/`: `python -m docs.tools.figures`."""

import matplotlib

from .charts import CHARTS
from .diagrams import DIAGRAMS
from .tables import DOCS_DIRECTORY, format_checksum, parse_table, read_tables


def save_figure(figure, name, description=None):
    """Write a figure as an SVG file whose bytes are the same on every run.

    Args:
        figure: The Matplotlib figure.
        name: The file's name, without `.svg`.
        description: The text of the file's description metadata, if any.
    """
    metadata = {"Date": None, "Creator": None, "Description": description}
    with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
        figure.savefig(DOCS_DIRECTORY / "figures" / f"{name}.svg", metadata=metadata)


def main():
    for name, markdown in read_tables().items():
        figure = CHARTS[name](parse_table(markdown))
        save_figure(figure, name, description=format_checksum(markdown))
    for name, draw_diagram in DIAGRAMS.items():
        save_figure(draw_diagram(), name)


if __name__ == "__main__":
    main()
