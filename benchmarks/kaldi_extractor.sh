#!/usr/bin/env bash
# Usage: kaldi_extractor.sh DATA GAUSSIANS DIM EXTRACTOR
# Trains an online i-vector extractor with Kaldi's binaries on one thread: the peer of `subtools ivector train`.
# The settings are the defaults of get_pca_transform.sh, train_diag_ubm.sh and train_ivector_extractor.sh. Features
# are projected once and statistics are piped, which spares Kaldi work that its scripts repeat.
set -euo pipefail
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
data=$1 gaussians=$2 dim=$3 dir=$4
splice=(--left-context=3 --right-context=3)

mkdir -p "$dir"
echo "${splice[*]}" >"$dir/splice_opts"
: >"$dir/online_cmvn.conf"
compute-cmvn-stats --binary=false "scp:$data/feats.scp" "$dir/global_cmvn.stats"

normalised() {
  apply-cmvn-online "$@" "$dir/global_cmvn.stats" "scp:$data/feats.scp" ark:- | splice-feats "${splice[@]}" ark:- ark:-
}
normalised | subsample-feats --n=5 ark:- ark:- |
  est-pca --dim=40 --normalize-variance=true --normalize-mean=true ark:- "$dir/final.mat"
normalised --spk2utt="ark:$data/spk2utt" | transform-feats "$dir/final.mat" ark:- "ark:$dir/all.ark"
subsample-feats --n=2 "ark:$dir/all.ark" "ark:$dir/normalised.ark"
splice-feats "${splice[@]}" "scp:$data/feats.scp" ark:- | transform-feats "$dir/final.mat" ark:- ark:- |
  subsample-feats --n=2 ark:- "ark:$dir/raw.ark"

gmm-global-init-from-feats --num-threads=1 --num-frames=500000 --min-gaussian-weight=0.0001 --num-iters=20 \
  --num-gauss="$gaussians" --num-gauss-init=$((gaussians / 2)) "ark:$dir/all.ark" "$dir/0.dubm"
gmm-gselect --n=30 "$dir/0.dubm" "ark:$dir/normalised.ark" "ark:$dir/gselect.ark"
for i in 0 1 2 3; do
  gmm-global-acc-stats --gselect="ark,s,cs:$dir/gselect.ark" "$dir/$i.dubm" "ark:$dir/normalised.ark" - |
    gmm-global-est --remove-low-count-gaussians=false --min-gaussian-weight=0.0001 "$dir/$i.dubm" - "$dir/$((i + 1)).dubm"
done
mv "$dir/4.dubm" "$dir/final.dubm"

gmm-global-to-fgmm "$dir/final.dubm" - | ivector-extractor-init --ivector-dim="$dim" --use-weights=false - "$dir/0.ie"
gmm-global-get-post --n=5 --min-post=0.025 "$dir/final.dubm" "ark:$dir/normalised.ark" ark:- |
  scale-post ark:- 0.2 "ark:$dir/posteriors.ark"
for i in {0..9}; do
  ivector-extractor-acc-stats --num-threads=1 "$dir/$i.ie" "ark:$dir/raw.ark" "ark,s,cs:$dir/posteriors.ark" - |
    ivector-extractor-est --num-threads=1 "$dir/$i.ie" - "$dir/$((i + 1)).ie"
done
mv "$dir/10.ie" "$dir/final.ie"
rm "$dir"/*.ark "$dir"/?.ie "$dir"/?.dubm
