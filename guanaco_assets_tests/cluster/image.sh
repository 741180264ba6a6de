#!/usr/bin/env bash
# Builds the images that run.sh loads, as archives in .services/. The layers are kept in the user's cache, so
# another checkout builds only what differs.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH=$PATH:/usr/sbin

cache=${XDG_CACHE_HOME:-$HOME/.cache}/guanaco-tests
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
build() { buildah --root "$cache/images" --runroot "/run/guanaco-images-$(cksum <<<"$cache" | cut -d' ' -f1)" "$@" 9>&-; }

# No container registry need be in reach: the base image is made from Debian's packages.
if ! build inspect --type image localhost/guanaco-base >/dev/null 2>&1; then
  root=$cache/base-root
  rm -rf --one-file-system "$root"
  debootstrap --variant=minbase --include=python3,python3-venv,libgomp1,ca-certificates bookworm "$root" >/dev/null
  rm -f "$root"/var/cache/apt/archives/*.deb
  container=$(build from scratch)
  build add --quiet "$container" "$root" /
  build config --env PATH=/usr/sbin:/usr/bin "$container"
  build commit --quiet --rm "$container" localhost/guanaco-base >/dev/null
  rm -rf --one-file-system "$root"
fi

# The build trusts the authorities that this machine does.
authorities=/etc/ssl/certs/ca-certificates.crt
build bud --quiet --pull-never --layers --isolation chroot --network host --volume "$authorities:$authorities:ro" \
  --build-arg BASE_IMAGE=localhost/guanaco-base --tag localhost/guanaco:test . >/dev/null
built=$(build images --quiet --no-trunc localhost/guanaco:test)
if [[ ! -e .services/guanaco-image.tar || $(cat .services/guanaco-image.id 2>/dev/null) != "$built" ]]; then
  rm -f .services/guanaco-image.{tar,id}
  build push --quiet localhost/guanaco:test docker-archive:.services/guanaco-image.tar:localhost/guanaco:test
  echo "$built" >.services/guanaco-image.id
fi
build rmi --prune >/dev/null # Each change to the source would otherwise leave its layers for good.

# In place of llama.cpp's own image: conda-forge's build, which keeps the path that it was installed at.
engine=$PWD/.services/llama.cpp
if [[ ! -e .services/engine-image.tar ]]; then
  container=$(build from --pull-never localhost/guanaco-base)
  # Only what the server is linked to. The whole folder is a gigabyte, which each new cluster would unpack.
  build add --quiet "$container" "$engine/bin/llama-server" "$engine/bin/"
  libraries=$(mktemp --directory)
  ldd "$engine/bin/llama-server" | sed -n 's|.* => \(.*/bin/\.\./lib/.*\) (0x.*|\1|p' | xargs -d '\n' cp -t "$libraries"
  build add --quiet "$container" "$libraries" "$engine/lib/"
  rm -r "$libraries"
  build run --isolation chroot "$container" sh -c 'mkdir /app && ln -s "$0" /app/' "$engine/bin/llama-server"
  rm -f .services/engine-image.part
  build commit --quiet --rm "$container" docker-archive:.services/engine-image.part:localhost/engine:test >/dev/null
  mv .services/engine-image.part .services/engine-image.tar
fi
