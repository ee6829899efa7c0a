"""Reads what a commit adds to the changelog and the documentation, which say what it does in a user's words."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from fairtrial.leakcheck.edits import FileEdit, list_edits
from fairtrial.leakcheck.words import find_stems
from fairtrial.mining.change import is_changelog_path, is_test_path
from fairtrial.mining.message import split_sentences
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree

# Only what is written for users. Plans, design notes and guidance for agents say how the code is made.
_USER_DOC_PATH = re.compile(
    r"(?i)(?!.*(?:contribut|design|architect|internal|develop|agents|claude|plans?/|blog/|[-_.](?:zh|cn|ja|ko)\b))"
    r"(?:(?:.*/)?readme|(?:.*/)?(?:docs?|site|content|guides?)/.*)\.(?:md|mdx|rst|adoc)$"
)
_LIST_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)]) +")
_NOT_PROSE = re.compile(
    r"\s*(?:[-=~^*+]{3,}\s*$|\.\. |:\w+:(?: |$)|\[[^]]*\]: |\(.*\)=$|\||<|!\[|import |:::|['\"].*: \w+$)"
)
_LEADS_TO_CODE = re.compile(r"(?i)^here(?:'s| is)\b|\b(?:that|to|as|like(?: this| so)?|following|example|instance):*$")
_MAX_ENTRIES = 10  # more than this are a release's notes, or a file that was moved
_MAX_DOC_CHARACTERS = 2000
_MAX_SENTENCES = 200
_TYPO_LIKENESS = 0.95


def list_changelog_entries(repo: Tree, solved: Tree, blobs: BlobStore) -> list[str]:
    """Return the entries that the commit adds to a changelog, each on one line and without its links."""
    edits = list_edits(repo, {path: solved[path] for path in solved if is_changelog_path(path)}, blobs)
    entries = [text for edit in edits for text, _ in _find_new_paragraphs(edit) if not text.startswith("#")]
    entries = [
        text for text in entries if len(text.split()) > 2 and not re.match(r"\W*(?:Version|Released|v?\d)", text)
    ]
    return entries if len(entries) <= _MAX_ENTRIES else []


def list_doc_paragraphs(repo: Tree, solved: Tree, topic: str, blobs: BlobStore) -> list[str]:
    """Return the new prose of the documentation that is about `topic`, in its order, up to a limit of length."""
    paths = [
        path for path in solved if _USER_DOC_PATH.match(path) and not (is_changelog_path(path) or is_test_path(path))
    ]
    if not find_stems(topic):
        return []
    stems, found, length = find_stems(topic), [], 0
    for edit in list_edits(repo, {path: solved[path] for path in paths}, blobs):
        heading = ""
        for text, is_link in _find_new_paragraphs(edit):
            if text.startswith("#"):
                heading = text.lstrip("# ")
            elif (
                not is_link
                and len(text.split()) > 3
                and len(stems & find_stems(f"{heading} {text}")) >= min(len(stems), 2)
            ):
                # A heading that is a signature says what the paragraph under it is about.
                text, heading = f"{heading}: {text}" if heading.startswith("`") else text, heading.replace("`", "")
                if (length := length + len(text)) <= _MAX_DOC_CHARACTERS:
                    found.append(text)
    return found


def _find_new_paragraphs(edit: FileEdit) -> Iterator[tuple[str, bool]]:
    """Yield the new sentences of each paragraph, and whether it is only a link. A mended typo is nothing new."""
    old, new = (list(_split_paragraphs(text)) for text in (edit.old, edit.new))
    before, after = ({part for text in side for part in split_sentences(text)} for side in (old, new))
    removed = sorted(before - after)[:_MAX_SENTENCES]
    for text in [text for text in new if not before.issuperset(split_sentences(text))][:_MAX_SENTENCES]:
        parts = [part for part in split_sentences(text) if part not in before and not _LEADS_TO_CODE.search(part)]
        if parts := [part for part in parts if not get_close_matches(part, removed, 1, _TYPO_LIKENESS)]:
            yield _remove_markup(" ".join(parts)), bool(re.fullmatch(r"\[.*\]\(\S*\)", text))


def _split_paragraphs(text: str) -> Iterator[str]:
    """Yield each heading, paragraph and list item of Markdown or reStructuredText on one line. Code is left out."""
    lines: list[str] = []
    is_fenced = in_item = False
    for line in [*text.split("\n"), ""]:
        is_fence = line.lstrip().startswith(("```", "~~~ "))
        is_fenced ^= is_fence
        marker, is_indented = _LIST_MARKER.match(line), line.startswith(("   ", "\t"))
        is_code = is_fence or is_fenced or (is_indented and not (lines or (marker and in_item)))
        goes_on = lines and (is_indented or "".join(lines).count("`") % 2)  # as a link that is wrapped does
        line = "" if is_code or (_NOT_PROSE.match(line) and not goes_on) else line
        if lines and (not line.strip() or marker or line.startswith("#") or lines[0].startswith("#")):
            yield " ".join(" ".join(lines).split())
            lines = []
        if line.strip():
            in_item = bool(marker) or (in_item and bool(lines))
            lines.append(line[marker.end() :] if marker else line)


def _remove_markup(text: str) -> str:
    """Return a paragraph without its links, credits and cross-references to tickets, and with plain code spans."""
    text = re.sub(r" -? ?by \[?@.*", "", text)
    text = re.sub(r"(?: (?:from|in|see))? ?[:{](?:issue|pr|ghsa|gh|user|cve)[:}]`[^`]*`,?", "", text)
    text = re.sub(r"\(?\[(?:#|GH-)?\d+\](?:\([^)]*\))?\)?,?", "", text)
    text = re.sub(r"\[((?:[^][]|\[\])*)\]\([^)]*\)", r"\1", text)
    text = re.sub(r"[:{](?:ref|doc)[:}]`([^`<]*?) ?(?:<[^>]*>)?`", r"\1", text)
    text = re.sub(r"(?:[:{][\w:]+[:}])`[~!.]?", "`", text).replace("``", "`")
    return re.sub(r"(?:^> ?| https?://\S+$)", "", text.strip()).strip()
