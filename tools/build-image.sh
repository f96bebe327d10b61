#!/usr/bin/env bash
# Usage: build-image.sh IMAGE [ARGUMENT...]. Builds IMAGE and IMAGE-node, with the tag that the
# charts expect. BUILDER is docker or buildah, and gets the arguments.
set -euo pipefail

cd "$(dirname "$0")/.."
image=$1
shift
version="$(sed -n 's/^version: //p' charts/joulie/Chart.yaml)"

builder=${BUILDER:-$(docker info > /dev/null 2>&1 && echo docker || echo buildah)}
case $builder in
  docker) build=(docker build) ;;
  # Without --layers, buildah would build the stages that the images share twice.
  buildah) build=(buildah build --layers) ;;
  *) echo "BUILDER is '$builder'; set it to docker or buildah" >&2; exit 2 ;;
esac
if ! command -v "$builder" > /dev/null; then
  echo "$builder is not installed; an image needs buildah, or Docker with a running engine" >&2
  exit 1
fi

# The shell would otherwise die of a signal and leave the builder running.
trap 'kill $(jobs -p) 2> /dev/null; wait; exit 143' INT TERM
"${build[@]}" "$@" --target node --tag "$image-node:$version" . &
wait $!
"${build[@]}" "$@" --target full --tag "$image:$version" . &
wait $!
