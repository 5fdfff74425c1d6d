#!/bin/sh
# sh install.sh         install into the active environment, or else into .venv
# sh install.sh demo    install, then train and test on both synthetic demo sets
# sh install.sh test    install with the development tools, then run the tests
set -eu
cd "$(dirname "$0")"

action=${1:-install}
case "$action" in
    install | demo) extras="" ;;
    test) extras="[dev,ray]" ;;
    *) echo "usage: sh install.sh [demo|test]" >&2; exit 2 ;;
esac

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "error: CIRS needs Python 3.11 or later, and $python is missing or older; set PYTHON to a newer one" >&2
    exit 1
fi
# Conda's base is active by default, and is no place for packages named core and util.
if [ -z "${VIRTUAL_ENV:-}" ] && [ "${CONDA_DEFAULT_ENV:-base}" = base ]; then
    [ -x .venv/bin/pip ] || "$python" -m venv .venv
    python=.venv/bin/python
    echo "Installing into .venv; activate it with: . .venv/bin/activate"
fi
"$python" -m pip install --quiet --constraint requirements.txt --editable ".$extras"
echo "Installed."

case "$action" in
    demo) "$python" -m core.cli.demo ;;
    test) "$python" -m pytest --numprocesses auto ;;
esac
