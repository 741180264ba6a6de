#!/usr/bin/env bash
# Installs what `make test-services` needs and does not find: MinIO, PostgreSQL and llama-server from conda-forge
# and Chaiverse's client, LangChain and LiteLLM into .services/, and Chromium from Debian. --soak adds Inspect.
set -euo pipefail
cd "$(dirname "$0")/../.."

from_conda_forge() { # FOLDER PROGRAM PACKAGE
  [[ ! -x .services/$1/bin/$2 ]] || return 0
  command -v micromamba >/dev/null || { echo "Install micromamba, which installs $3." >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$PWD/.services/$1" --override-channels --channel conda-forge "$3"
}

from_conda_forge minio minio minio-server
from_conda_forge postgres postgres postgresql
from_conda_forge llama.cpp llama-server 'llama.cpp=*=cpu*'

# It needs pydantic 1, so it has an environment of its own.
if [[ ! -x .services/chai/bin/chai-guanaco ]]; then
  "${PYTHON:-python3}" -m venv .services/chai
  .services/chai/bin/pip install --quiet --no-compile chai-guanaco==1.4.1
fi

if [[ ! -x .services/clients/bin/litellm ]]; then
  "${PYTHON:-python3}" -m venv .services/clients
  .services/clients/bin/pip install --quiet --no-compile langchain-openai==1.8.11 litellm==1.115.1
fi

if [[ ${1:-} == --soak && ! -x .services/inspect/bin/inspect ]]; then
  "${PYTHON:-python3}" -m venv .services/inspect
  .services/inspect/bin/pip install --quiet inspect-ai==0.3.299 openai
fi

if ! command -v chromium >/dev/null; then
  command -v apt-get >/dev/null || { echo "Install Chromium, and put it on the PATH as chromium." >&2; exit 1; }
  as_root=$([[ $EUID == 0 ]] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 install -y -qq chromium >/dev/null
fi
