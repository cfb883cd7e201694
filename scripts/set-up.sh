#!/bin/sh
# Usage: set-up.sh PYTHON VENV. Installs reinlm, with a torch that suits this machine.
set -eu
python=$1
venv=$2

has_torch() {
    "$1" -c 'import importlib.metadata as m, sys
sys.exit(tuple(map(int, m.version("torch").split(".")[:2])) < (2, 11))' 2>/dev/null
}

has_nvidia_gpu() {
    nvidia-smi -L >/dev/null 2>&1
}

install() {
    "$venv/bin/python" -m pip install --quiet "$@"
}

if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    "$python" -c 'import sys
sys.version_info >= (3, 11) or sys.exit("error: reinlm needs Python 3.11 or later. Pass PYTHON=...")'
    echo "Setting up $venv. This takes a few minutes, once."
    if has_torch "$python" && { ! has_nvidia_gpu ||
        "$python" -c 'import sys, torch; sys.exit(not torch.version.cuda)'; }; then
        "$python" -m venv --system-site-packages "$venv"
    else
        "$python" -m venv "$venv"
    fi
fi

# On Linux, the default torch brings several GB of CUDA libraries.
if ! has_torch "$venv/bin/python" && [ "$(uname)" = Linux ] && ! has_nvidia_gpu; then
    install --no-deps "torch==2.13.0+cpu" 2>/dev/null ||
        echo "pip offers no CPU build of torch, so the larger default build is installed." \
            "To avoid that, set PIP_EXTRA_INDEX_URL to the CPU index that PyTorch's site names."
fi
install --editable .
