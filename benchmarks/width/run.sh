#!/usr/bin/env bash
# SmolLM2-135M on `rooms` with branches: run.sh forecast|trial 2|4. Each stage resumes if it is run again.
# Studies go in the current folder. Forecasts and results go beside this file.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
width=${2:?Usage: run.sh forecast|trial 2|4}
study=width-$width
mkdir -p "$here/forecasts" "$here/results"

case "$1" in
  forecast)
    handofftax measure rooms --model local/HuggingFaceTB/SmolLM2-135M-Instruct --set people=6 --set length=3 \
      --set "width=$width" --budget "$((100 * width))k" --study "$study"
    python "$here/forecast.py" "$study" >"$here/forecasts/$study.json"
    python "$here/forecast.py" "$study" "$((8 / width))" >"$here/forecasts/$study-at-$((8 / width)).json"
    ;;
  trial)
    policy() { python -c "import json; print(json.dumps(json.load(open('$here/forecasts/$study.json'))['$1']['policy']))"; }
    result=$(handofftax trial "$study" --policy "$(policy chain)" --policy "$(policy branches)" --episodes 80 --json)
    echo "$result" >"$here/results/$study.json"
    ;;
esac
