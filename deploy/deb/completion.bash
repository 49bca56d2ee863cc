# shellcheck shell=bash
eval "$(relay completion bash)"
