#!/usr/bin/env bash
# Installs what run.sh needs into .services/: Kubernetes, and the image built from the Dockerfile.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CLUSTER_TOOLS=$PWD/.services/kubernetes PATH=$PATH:/usr/sbin

[[ -z ${TEST_KUBECONFIG:-} ]] || exit 0
[[ $EUID == 0 ]] || { echo "The throwaway cluster needs root. docs/kubernetes.md tells how to name your own." >&2; exit 1; }

if ! command -v "$CLUSTER_TOOLS/bin/kubelet" >/dev/null || ! which buildah catatonit containerd debootstrap >/dev/null; then
  bash guanaco_assets_tests/cluster/cluster.sh install >/dev/null
fi
bash guanaco_assets_tests/cluster/image.sh
