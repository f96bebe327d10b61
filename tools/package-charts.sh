#!/usr/bin/env bash
# Usage: package-charts.sh IMAGE DIR. Packs each chart into DIR, with IMAGE as its default.
# The annotation tells a chart that IMAGE-node is published too.
set -euo pipefail

image=$1
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")"/../charts/* "$work"
for chart in "$work"/*; do
  values="$(sed -e '/# No image is published yet/d' \
    -e "s|^  repository: joulie-py\$|  repository: $image|" "$chart/values.yaml")"
  printf '%s\n' "$values" > "$chart/values.yaml"
  printf 'annotations:\n  joulie.io/published-image: "%s"\n' "$image" >> "$chart/Chart.yaml"
done
"${HELM:-helm}" package --destination "$2" "$work"/*
