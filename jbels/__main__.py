"""`python -m jbels` is the `jbels` command."""

from jbels.cli.main import main

if __name__ == "__main__":
    main()
