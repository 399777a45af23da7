#!/usr/bin/env bash
# Install PyTorch, the frameworks on it and a small model, for the tests that use them. They stay out
# of the project's environment, and those tests add .venv-torch/lib to their path. Needs the
# network, so it runs before gpuhost.sh.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
dir=$root/.venv-torch
python=$root/.venv/bin/python

if [ ! -e "$dir/.installed" ]; then
    rm -rf "$dir"
    "$python" -m pip install -q --disable-pip-version-check --no-compile --no-warn-conflicts \
        --target "$dir/lib" "numpy==$("$python" -c 'import numpy; print(numpy.__version__)')" \
        torch==2.13.0 accelerate lightning sentence-transformers transformers
    # Compile only the modules that training loads, and once for all workers.
    PYTHONDONTWRITEBYTECODE= PYTHONPATH=$dir/lib "$python" -c \
        'import torch._dynamo, accelerate, lightning, sentence_transformers; from transformers import Trainer'
    touch "$dir/.installed"
fi

if [ ! -e "$dir/.model" ]; then
    HF_HOME=$dir/models PYTHONPATH=$dir/lib "$python" -c 'import sentence_transformers as st
st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")' && touch "$dir/.model" ||
        echo "The model could not be downloaded, so the embeddings notebook will be skipped." >&2
fi
