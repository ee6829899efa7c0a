"""Limits on size and nesting, each well above real use. docs/isolation.md lists them."""

import os

MB = 1024 * 1024

CONFIG_BYTES = 4 * MB
INSTRUCTION_BYTES = 32 * MB
PLANNED_TRIALS = 200_000
ARMS = 256
SECTIONS = 50  # of an ablated file
ABLATED_FILE_BYTES = 1 * MB
CHECKS = 500  # in one task
JUDGED_CHECKS = 100
COMMITS = 1000
JOBS = 1024
SUITE_JOBS = min(os.cpu_count() or 1, 8)  # suites at a time, outside a run

TREE_DEPTH = 100
TREE_FILES = 500_000
INPUT_BYTES = 4096 * MB
DELIVERED_FILES = 50_000
DELIVERED_BYTES = 512 * MB

DISK_BYTES = 16384 * MB
PROCESSES = 4096
SHARED_MEMORY_BYTES = 2048 * MB

OUTPUT_BYTES = 32 * MB
DIFF_BYTES = 1 * MB
METRICS_BYTES = 1 * MB
METRICS = 1000
SUITE_REPORT_BYTES = 64 * MB
SUITE_REPORTS = 5000
SUITE_REPORT_TAGS = 2_000_000
SUITE_RECORDING_BYTES = 8 * MB
SUITE_RECORDINGS = 20

SETUP_SECONDS = 3600.0
START_SECONDS = 300.0

LEDGER_LINE_BYTES = 256 * MB
REQUEST_BYTES = 128 * MB


def format_megabytes(count: int) -> str:
    """Format a number of bytes as whole megabytes, such as "4 MB"."""
    return f"{count // MB} MB"
