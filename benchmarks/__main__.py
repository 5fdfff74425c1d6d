from benchmarks.tables import main
from util.errors import run_or_exit

if __name__ == "__main__":
    run_or_exit(main)
