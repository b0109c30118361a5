"""`python -m gce_spark` is the `gce-spark` command."""

from gce_spark._cli.main import main

if __name__ == "__main__":
    main()
