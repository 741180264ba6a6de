#!/usr/bin/env bash
# Runs the cluster tests: on the cluster that TEST_KUBECONFIG names, or else on a throwaway one.
# Arguments go to pytest. Unless they have a -m, the soak cases run too.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=guanaco_assets_tests/cluster
tests=(.venv/bin/pytest -m services "$here" "$@")

.venv/bin/python -m guanaco_assets_tests.cluster.model # The throwaway cluster has no way out.
[[ -z ${TEST_KUBECONFIG:-} ]] || exec "${tests[@]}"

CLUSTER_NAME=guanaco-$(cksum <<<"$PWD" | cut -d' ' -f1)
export CLUSTER_NAME CLUSTER_TOOLS=$PWD/.services/kubernetes TEST_IMAGE=localhost/guanaco:test TEST_HOST=10.244.0.1
export TEST_ENGINE_IMAGE=localhost/engine:test
$here/cluster.sh down
exec $here/cluster.sh run bash -ec '
  for image in guanaco engine; do "$0" load .services/$image-image.tar >/dev/null; done
  TEST_KUBECONFIG=$KUBECONFIG exec "$@"' $here/cluster.sh "${tests[@]}"
