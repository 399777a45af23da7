#!/usr/bin/env bash
# Download Grid Engine. Needs root and the network, so it runs before gpuhost.sh.
set -euo pipefail
exec bash "$(dirname "$0")/gridengine.sh" install
