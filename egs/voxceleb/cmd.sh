# shellcheck shell=bash
# How jobs are run. On a cluster, name your dispatcher and its options, such as "queue.pl --mem 4G" or
# "slurm.pl --mem 4G". `run.sh --cmd` overrides all three.
export train_cmd=run.pl  # Features and other preparation.
export cuda_cmd=run.pl   # Training, which asks for its GPUs by itself; and extraction with --gpu-id or --nproc.
export decode_cmd=run.pl # Extraction and decoding.
