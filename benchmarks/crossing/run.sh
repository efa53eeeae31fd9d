#!/usr/bin/env bash
# The runs behind docs/evidence.md: run.sh STAGE NAME. Every stage resumes if it is run again.
# Studies go in the current folder; forecasts and results go beside this file.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
small=local/HuggingFaceTB/SmolLM2-135M-Instruct
larger=local/HuggingFaceTB/SmolLM2-360M-Instruct

calibrate() {
  if [ "$1" = 360m ]; then
    handofftax measure rooms --model $larger --depth 12 --within 4 --budget 360k --study 360m
  else
    local task=(rooms --model $small --set "people=${1#people-}" --depth 12 --study "$1")
    handofftax measure "${task[@]}" --budget 400k
    handofftax measure "${task[@]}" --within 4 --budget 650k
  fi
}

plan() {
  echo "\$ handofftax plan $*"
  handofftax plan "$@" | sed -e '/^To /d' -e 's/ *$//'
}

forecast() {
  {
    plan "$1"
    for depth in 3 8 12; do plan "$1" --depth $depth --chunk "$2"; done
  } >"$here/forecasts/$1.txt"
}

trial() {
  local name=$1 result
  shift
  result=$(handofftax trial "$@" --json)
  echo "$result" >"$here/results/$name.json"
}

every() { echo "{\"chunk\": $1, \"note_tokens\": 16}"; }

early=(--early 2,3,4,5,6,8)
case "$*" in
  "calibrate people-6" | "calibrate people-40" | "calibrate 360m") calibrate "$2" ;;
  "forecast people-6") forecast people-6 1 ;;
  "forecast people-40") forecast people-40 1,2,6 ;;
  "forecast 360m") forecast 360m 2 ;;
  "trial people-6") trial people-6 people-6 "${early[@]}" --episodes 120 ;;
  "trial people-40") trial people-40 people-40 "${early[@]}" --episodes 160 ;;
  "trial 360m") trial 360m 360m "${early[@]}" --episodes 100 --policy "$(every 11)" --policy "$(every 2)" ;;
  "trial chunks")
    trial chunks people-40 --episodes 100 --baseline "$(every 2)" --policy "$(every 1)" --policy "$(every 6)"
    ;;
  *) echo "Usage: run.sh calibrate|forecast|trial people-6|people-40|360m, or run.sh trial chunks" >&2 && exit 2 ;;
esac
