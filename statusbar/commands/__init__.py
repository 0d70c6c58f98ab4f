"""The subcommands of `statusbar`."""
