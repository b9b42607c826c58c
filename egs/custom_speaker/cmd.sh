# shellcheck shell=bash
# How jobs are run. On a cluster, name your dispatcher and its options, such as "queue.pl --mem 4G",
# and for cuda_cmd "queue.pl --gpu 1". `run.sh --cmd` overrides all three.
export train_cmd=run.pl  # Features and other preparation.
export cuda_cmd=run.pl   # Training, and extraction with --gpu-id.
export decode_cmd=run.pl # Extraction.
