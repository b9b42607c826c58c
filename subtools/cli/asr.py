"""`subtools asr`."""

from subtools.cli.common import command_group

app = command_group()
