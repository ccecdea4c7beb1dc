"""Entry point of `python -m streamsel`."""

from streamsel.cli.main import main

if __name__ == "__main__":
    main()
