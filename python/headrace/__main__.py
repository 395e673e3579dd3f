"""`python -m headrace SCRIPT [ARGUMENT ...]`."""

from headrace._script import main

if __name__ == "__main__":
    main()
