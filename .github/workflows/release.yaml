# For a tag such as v0.2.0, builds the images and the chart, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: write

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: azure/setup-helm@v4
        with:
          version: v3.19.0

      - uses: docker/setup-qemu-action@v3
        with:
          platforms: arm64

      - name: Check that the package and the chart have the tag's version
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qwF -- "$2" "$1" || { echo "::error file=$1::expected '$2'"; exit 1; }; }
          expect pyproject.toml "version = \"$version\""
          expect manifests/Chart.yaml "version: $version"
          expect CHANGELOG.md "## $version"
          expect manifests/values.yaml "image: muster:$version #"
          echo "VERSION=$version" >> "$GITHUB_ENV"

      - name: Build the chart
        run: |
          helm lint --strict --kube-version 1.34.0 manifests
          helm package manifests --destination dist

      - name: Build the images
        run: |
          image="muster:$VERSION"
          for arch in arm64 amd64; do
            docker buildx build --platform "linux/$arch" --load --tag "$image" .
            docker run --rm --read-only --platform "linux/$arch" "$image" manifests --image "$image" > dist/muster.yaml
            docker save --output "dist/muster-image-$VERSION-$arch.tar" "$image"
          done
          gzip dist/*.tar

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
