"""One module per group of commands. Each has a Typer `app`, and imports heavy code only when a command runs."""
