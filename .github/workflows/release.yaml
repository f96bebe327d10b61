# A tag such as v0.2.0 or v0.2.0-rc1 publishes to this repository's own releases and packages.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Name the packages after this repository
        run: echo "PACKAGES=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - run: make dist IMAGE="$PACKAGES/joulie-py"
      - name: Check the tag, and decide whether it becomes latest
        id: release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release list --limit 1000 --json tagName,isPrerelease > "$RUNNER_TEMP/releases.json"
          .venv/bin/python -m tools.release_tag "$GITHUB_REF_NAME" "$RUNNER_TEMP/releases.json" >> "$GITHUB_OUTPUT"

      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the node image
        uses: docker/build-push-action@v7
        with:
          context: .
          target: node
          platforms: linux/amd64,linux/arm64
          push: true
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          tags: |
            ${{ env.PACKAGES }}/joulie-py-node:${{ steps.release.outputs.version }}
            ${{ steps.release.outputs.latest == 'true' && format('{0}/joulie-py-node:latest', env.PACKAGES) || '' }}
      - name: Push the full image
        uses: docker/build-push-action@v7
        with:
          context: .
          target: full
          platforms: linux/amd64,linux/arm64
          push: true
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          tags: |
            ${{ env.PACKAGES }}/joulie-py:${{ steps.release.outputs.version }}
            ${{ steps.release.outputs.latest == 'true' && format('{0}/joulie-py:latest', env.PACKAGES) || '' }}

      - name: Push the charts
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm="$(.venv/bin/joulie sandbox install)/helm"
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for chart in dist/*.tgz; do
            "$helm" push "$chart" "oci://$PACKAGES/charts"
          done

      - name: Attach the wheel and the charts to the release
        env:
          GH_TOKEN: ${{ github.token }}
          LATEST: ${{ steps.release.outputs.latest }}
          PRERELEASE: ${{ steps.release.outputs.prerelease }}
        run: |
          gh release view "$GITHUB_REF_NAME" > /dev/null ||
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --draft
          gh release upload "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --clobber
          gh release edit "$GITHUB_REF_NAME" --draft=false --prerelease="$PRERELEASE" --latest="$LATEST"
