#!/usr/bin/env bash
# Runs a command where `wine "$CUDAGEN_TEST_WINE"` is a Windows Python that has cudagen.
# $1 is the folder that `make test-windows` fills.
set -euo pipefail
home=$(realpath "$1")
shift

export WINEPREFIX=$home/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# Wine's own C library lacks what NumPy calls. A crash is not to wait for a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d"
export CUDAGEN_TEST_WINE=$home/python/python.exe CUDAGEN_TEST_DRIVE=D:
export WINEPATH=Z:$home/python/Library/bin # as conda's activation would
unset PYTHONDONTWRITEBYTECODE

# Wine's services keep the output of the program that starts them, so start them apart.
mkdir -p "$WINEPREFIX"
wineserver --persistent </dev/null >/dev/null 2>&1 || true
stop() { wineserver --kill || true; }
trap stop EXIT
wine winecfg -v win10 </dev/null >/dev/null 2>&1
mkdir -p "$home/drive_d"
ln -sfn "$home/drive_d" "$WINEPREFIX/dosdevices/d:"

# Python under Wine can write to a pipe, but not to a file that a shell opened.
# A process whose parent was killed while starting it would hold that pipe for ever.
(trap stop EXIT && "$@") </dev/null 2>&1 | cat
