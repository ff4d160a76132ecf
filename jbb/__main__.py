"""`python -m jbb` is the `jbb` command."""

from jbb.cli.main import main

if __name__ == "__main__":
    main()
