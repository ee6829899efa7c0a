"""Lets `python -m fairtrial` run the command line."""

from fairtrial.cli import main

main()
