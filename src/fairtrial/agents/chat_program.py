"""The `chat` agent's program: sends the tree and the prompt, and writes the files in the answer.

It runs inside the sandbox, so it uses only the standard library.
"""

import argparse
import http.client
import json
import os
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Collection, Iterator
from pathlib import Path

SYSTEM_PROMPT = (
    "You are a programmer. Answer with the complete new content of each file that you change: "
    "the file's path on a line of its own, then its content in a fenced code block."
)
_FAULT_EXIT_CODE = 75
_MAX_TREE_CHARACTERS = 200_000
_SKIPPED_FOLDERS = {".git", "__pycache__", "node_modules", ".venv", ".pytest_cache"}
_PROMPT_TOO_LONG_PATTERN = re.compile(r"context|too long|too large|maximum.*tokens", re.IGNORECASE)


def read_tree() -> dict[str, str | None]:
    """Return the text of each file in the working folder, or None for one that is binary or does not fit."""
    files: dict[str, str | None] = {}
    characters_left = _MAX_TREE_CHARACTERS
    for folder, subfolders, names in os.walk("."):
        subfolders[:] = sorted(set(subfolders) - _SKIPPED_FOLDERS)
        for path in (Path(folder, name) for name in sorted(names)):
            fits = path.is_file() and not path.is_symlink() and path.stat().st_size <= characters_left
            data = path.read_bytes() if fits else b"\0"
            files[str(path)] = None if b"\0" in data else data.decode(errors="replace")
            characters_left -= len(files[str(path)] or "")
    return files


def format_file_for_prompt(path: str, text: str | None) -> str:
    if text is None:
        return f"{path} (not shown)"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    language = "python" if path.endswith(".py") else ""
    return f"{path}\n{fence}{language}\n{text.rstrip()}\n{fence}"


def find_code_blocks(answer: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each closed code block as the last line of prose before it, its info string, and its lines."""
    before, opening, body = "", None, list[str]()
    for line in answer.replace("\r\n", "\n").split("\n"):
        if opening is None:
            opening, body = re.fullmatch(r"( *)(`{3,}|~{3,})([^`]*)", line), []
            before = before if opening or not line.strip() else line
        elif re.fullmatch(rf" {{0,{len(opening[1]) + 3}}}{opening[2]}{opening[2][0]}*\s*", line):
            yield before, opening[3], body
            before, opening = "", None
        else:
            body.append(line.removeprefix(opening[1]))


def parse_file_label(label: str, known: Collection[str]) -> str | None:
    """Return the safe relative path that a code block's label names, or None."""
    text = label.strip().removeprefix("// ").strip(" #*`-:")
    text = re.sub(r"^(file(name)?|path|title)\s*[:=]", "", text, flags=re.IGNORECASE)
    text = text.strip(" *`\"':").removeprefix("./")
    looks_like_one = re.fullmatch(r"([\w.@+-]+/)*([\w.@+-]*\.[A-Za-z]\w*|Makefile|Dockerfile)", text)
    safe = {"..", ".git"}.isdisjoint(text.split("/"))
    return text if safe and (text in known or looks_like_one) else None


def extract_files_from_answer(answer: str, known: Collection[str], prompt: str) -> dict[str, str]:
    """Return the new content of each file that the code blocks of the model's answer give, by path."""
    files: dict[str, str] = {}
    unlabelled = []
    mentioned = find_paths_in_prompt(prompt)
    for before, info, body in find_code_blocks(answer):
        comment = body[0] if body and body[0].startswith(("# ", "// ")) else ""
        quoted = re.findall(r"`([^`]+)`", before) if before.rstrip("* ").endswith(":") else []
        labels = [before, *re.split(r"[\s:]+", info), comment, *(quoted if len(quoted) == 1 else ())]
        paths = [path for label in labels if (path := parse_file_label(label, known))]
        content = "".join(line + "\n" for line in body)
        # In prose, `os.path` looks like a file name, so there only a file of the task counts.
        if paths and (paths[0] not in quoted or parse_file_label(before, known) or paths[0] in {*known, *mentioned}):
            files[paths[0]] = content
        else:
            unlabelled.append(content)
    # Small models seldom name the file. Their first block is the answer, and later ones are examples.
    targets = list(known) if len(known) == 1 else [name for name in mentioned if name in known or not known]
    if unlabelled and not files and len(targets) == 1:
        files[targets[0]] = unlabelled[0]
    return files


def find_paths_in_prompt(prompt: str) -> set[str]:
    words = {word.rstrip(".") for word in re.findall(r"[\w./@+-]+", prompt[:100_000])}
    return {word for word in words if len(word) > 3 and parse_file_label(word, ()) == word}


def request_completion(body: dict[str, object]) -> str:
    request = urllib.request.Request(
        os.environ["FAIRTRIAL_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['FAIRTRIAL_API_KEY']}"},
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return str(json.load(reply)["choices"][0]["message"]["content"] or "")
    except urllib.error.HTTPError as error:
        detail = error.read(2000).decode(errors="replace")
        print(f"The endpoint answered {error.code}: {detail}", file=sys.stderr)
        # A prompt too long for the model is the arm's own failure. Anything else is not its work.
        sys.exit(1 if error.code in (400, 413) and _PROMPT_TOO_LONG_PATTERN.search(detail) else _FAULT_EXIT_CODE)
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
        print(f"The endpoint gave no whole chat completion: {error!r}", file=sys.stderr)
        sys.exit(_FAULT_EXIT_CODE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="chat")
    parser.add_argument("--temperature", type=float)
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--plain", action="store_true", help="send the prompt alone, and write no file")
    options = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    plain = options.pop("plain")
    prompt, tree = sys.stdin.buffer.read().decode(), read_tree()
    question = "\n\n".join([*(format_file_for_prompt(path, text) for path, text in tree.items()), prompt])
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}]
    if plain:
        messages = [{"role": "user", "content": prompt}]
    answer = request_completion({"model": os.environ["FAIRTRIAL_MODEL"], "messages": messages, **options})
    sys.stdout.buffer.write(answer.encode(errors="replace") + b"\n")
    if plain:
        return
    answer = re.sub(r"\A\s*<think>.*?</think>", "", answer, flags=re.DOTALL)
    for name, content in extract_files_from_answer(answer, tree, prompt).items():
        path = Path(name)
        if path.resolve().is_relative_to(Path.cwd()) and not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(errors="replace"))
            print(f"wrote {name}", file=sys.stderr)


if __name__ == "__main__":
    main()
