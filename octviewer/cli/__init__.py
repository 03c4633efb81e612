"""The command-line interface. A command imports its dependencies only when it runs."""
