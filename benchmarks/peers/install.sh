#!/usr/bin/env bash
# Installs the programs that the benchmarks compare with, in environments of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."
peers=.services/peers
[[ ! -e $peers/installed ]] || exit 0

.venv/bin/python -m venv $peers
$peers/bin/pip install --quiet torch==2.13.0
$peers/bin/pip install --quiet guidellm==0.8.1 transformers sentencepiece openvino-genai
.venv/bin/python -m venv .services/lm-eval
.services/lm-eval/bin/pip install --quiet torch==2.13.0
.services/lm-eval/bin/pip install --quiet 'lm-eval[api,hf]==0.4.13'
.venv/bin/python -m venv .services/inspect
.services/inspect/bin/pip install --quiet inspect-ai==0.3.299 openai
touch $peers/installed
