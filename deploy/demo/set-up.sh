#!/bin/sh
# Sets up one of the demo's parties, in two steps, each safe to repeat. Both see the working folder.
set -eu
data=$NINEFOLD_HOME/data

case $1 in
init) # NAME OPTION...
    shift
    [ -e "$NINEFOLD_HOME/party.toml" ] || ninefold init "$@"
    ninefold card >"$1.card"
    if [ ! -e "$data/people.csv" ]; then
        both=$(mktemp -d)
        python -c 'import pathlib, sys, ninefold_cli.demo as demo; demo.write_demo(pathlib.Path(sys.argv[1]))' "$both"
        mkdir -p "$data"
        cp "$both/$1.csv" "$data/people.new"
        mv "$data/people.new" "$data/people.csv"
        rm -r "$both"
    fi
    ;;
register) # PARTNER OPTION...
    partner=$2
    shift 2
    ninefold partner add "$partner.card"
    ninefold data add people "$data/people.csv" "$@"
    ;;
*) echo "Say init or register." >&2 && exit 2 ;;
esac
