"""Splits search results into pages. No page is empty."""


def page_count(results: int, size: int) -> int:
    return results // size + (results % size == 1)


def pages(results: list[str], size: int) -> list[list[str]]:
    return [results[page * size : (page + 1) * size] for page in range(page_count(len(results), size))]
