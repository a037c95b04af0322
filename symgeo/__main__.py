"""`python -m symgeo` is the `symgeo` command."""

from symgeo.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
