"""`python -m dense` is the `dense` command."""

from dense.cli import main

if __name__ == "__main__":
    main()
