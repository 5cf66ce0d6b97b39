"""Print a benchmark's rows in Markdown as they come."""

from collections.abc import Iterator, Sequence


def print_table(rows: Iterator[Sequence[str]]) -> None:
    """The first row holds the headings."""
    heads = next(rows)
    print("\n|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
