"""Collects the readable files of an attempt: prompts, output, transcripts and diffs."""

from fairtrial.core.secrets import Scrubber
from fairtrial.sandbox.base import ProcessResult
from fairtrial.trees.blobs import BlobStore


class Evidence:
    """The readable files of an attempt, by name. Secrets are scrubbed from each as it is added."""

    def __init__(self, blobs: BlobStore, scrub: Scrubber) -> None:
        self._blobs, self._scrub = blobs, scrub
        self.files: dict[str, str] = {}

    def add(self, name: str, data: bytes) -> None:
        """Store a file under `name`, unless it is empty."""
        if data:
            self.files[self._scrub.scrub_text(name)] = self._blobs.put(self._scrub(data))

    def add_output(self, prefix: str, result: ProcessResult) -> None:
        """Store a process's standard output and standard error as two files."""
        self.add(f"{prefix}.stdout.txt", result.stdout)
        self.add(f"{prefix}.stderr.txt", result.stderr)
