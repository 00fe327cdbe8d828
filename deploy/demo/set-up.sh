#!/bin/sh
# Sets up one of the demo's parties, in two steps, each safe to repeat. Both see the working folder.
set -eu
umask 077
data=$NINEFOLD_HOME/data
api=$NINEFOLD_HOME/api

case $1 in
init) # NAME OPTION...
    shift
    if [ ! -e "$NINEFOLD_HOME/party.toml" ]; then
        # Other containers can reach the API, so it serves TLS.
        mkdir -p "$api"
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "/CN=$1-coordinator" \
            -addext "subjectAltName=DNS:$1-coordinator,DNS:localhost,IP:127.0.0.1" \
            -addext basicConstraints=critical,CA:FALSE -out "$api/tls.crt" -keyout "$api/tls.key"
        ninefold init "$@" --api-certificate-file "$api/tls.crt" --api-key-file "$api/tls.key"
    fi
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
