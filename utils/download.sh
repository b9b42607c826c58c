#!/usr/bin/env bash
# Usage: utils/download.sh URL FOLDER
# Downloads a .tar.gz that holds one folder, and unpacks that as FOLDER, unless it is there.
# Run again, an interrupted download goes on where it stopped.
set -euo pipefail
. "$(dirname "$0")/parse_options.sh"
expect_arguments 2 2 "$@"
url=$1 folder=${2%/}

work=$(dirname "$folder")/.$(basename "$folder").download
mkdir -p "$(dirname "$folder")"
exec 9>"$work.lock"
flock 9
[[ ! -d $folder ]] || exit 0

rm -rf "$work/unpacked"
mkdir -p "$work/unpacked"
if [[ ! -f $work/archive ]]; then
  echo "Downloading $url" >&2
  curl --fail --location --progress-bar --continue-at - --output "$work/archive.partial" "$url" ||
    die "could not download $url; run again to resume, or unpack it yourself and give --corpus"
  mv "$work/archive.partial" "$work/archive"
fi
if ! tar --extract --gzip --strip-components=1 --no-same-owner --directory "$work/unpacked" <"$work/archive"; then
  die "could not unpack $work/archive; if it is damaged, delete it and run again"
fi
mv "$work/unpacked" "$folder"
rm -r "$work"
