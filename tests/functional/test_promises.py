"""The manual names only tests that exist, and its links lead somewhere."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

CHECKOUT = Path(__file__).parents[2]
PROMISES = CHECKOUT / "docs/promises.md"
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
TEST_DEFINITIONS = {
    ".py": r"^(?:async )?def (test_\w+)\(",
    ".rs": r"#\[(?:tokio::)?test\b.*\]\s*(?:#\[(?!ignore).*\]\s*)*(?:async )?fn (\w+)\(",
}


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def is_a_test(check):
    name, _, function = check.partition("::")
    file = CHECKOUT / name
    return file.is_file() and function in re.findall(TEST_DEFINITIONS[file.suffix], file.read_text(), re.M)


def anchors(page):
    """As GitHub makes them from headings."""
    found, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.M):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def broken_links(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (not link.fragment or (target.suffix == ".md" and link.fragment in anchors(target)))

    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if not urlsplit(link).scheme and not resolves(urlsplit(link))]


def test_every_promise_names_tests_that_exist():
    promises = re.findall(r"^- .*(?:\n  .*)*", prose(PROMISES), re.M)
    checks = {promise: re.findall(r"^  - `(.*)`$", promise, re.M) for promise in promises}
    assert checks
    assert [promise for promise, named in checks.items() if not named] == []
    assert [check for named in checks.values() for check in named if not is_a_test(check)] == []


def test_only_a_test_counts_as_one():
    assert is_a_test("tests/functional/test_promises.py::test_only_a_test_counts_as_one")
    for other in (
        "tests/functional/test_promises.py::test_only_a_test",
        "tests/functional/test_promises.py::is_a_test",
        "tests/functional/gone.py::test_only_a_test_counts_as_one",
        "crates/stint/src/main.rs::main",
    ):
        assert not is_a_test(other), other


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    good = ["#the-keys-end", "page.md#twice-1", "https://example.com/#anything"]
    bad = ["gone.md", "#twice-2", "page.md#comment"]
    page = tmp_path / "page.md"
    page.write_text(
        "# The `key`'s end\n## Twice\n## Twice\n```sh\n# comment\n[a](in-a-block)\n```\n`[a](in-a-span)`\n"
        + " ".join(f"[`text`]({link})" for link in good + bad)
    )
    assert broken_links(page) == bad
