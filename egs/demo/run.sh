#!/usr/bin/env bash
# Speaker verification and speech recognition on synthetic voices, offline. When both run, --exp holds a folder for each.
. "$(dirname "$0")/utils/recipe.sh"

config= # conf/xvector.yaml or conf/tdnnf.yaml, to run one task only.
corpus= # Where the voices are written; by default corpus/.

. utils/parse_options.sh
begin 5 "$@"
# The config and the experiment folder of each task that runs.
case $task in
  speaker) xvector=("$config" "$exp") tdnnf=() ;;
  asr) xvector=() tdnnf=("$config" "$exp") ;;
  *) xvector=(conf/xvector.yaml "${exp%/}/xvector") tdnnf=(conf/tdnnf.yaml "${exp%/}/tdnnf") ;;
esac
speaker() { config=${xvector[0]:-} exp=${xvector[1]:-}; [[ -n $config ]]; }
recognition() { config=${tdnnf[0]:-} exp=${tdnnf[1]:-}; [[ -n $config ]]; }

if stage 0 "Synthesise voices"; then
  python3 local/prepare_data.py "${corpus:-corpus}" data
  subtools data validate --skip-feats data/{train,dev,test}
  for set in dev test; do
    subtools data trials "data/$set" "data/$set/trials"
  done
fi

if stage 1 "Features and VAD"; then
  speaker || recognition # The two configs name the same features.
  needs 0 data/{train,dev,test}/wav.scp
  subtools feats from-config "${prepare_flags[@]}" "$config" data/{train,dev,test}
fi

if stage 2 "Training examples"; then
  needs 1 data/train/feats.scp
  if recognition; then
    subtools asr lang --lexicon data/local/lexicon.txt data/lang
    submit "$train_cmd" data/local/log/lm.log subtools asr lm --order 2 --lang data/lang data/train data/local/lm.arpa
    subtools asr supervision "${prepare_flags[@]}" "$config" data/train
  fi
  if speaker; then
    subtools speaker prepare "${prepare_flags[@]}" "$config" data/train
  fi
fi

if stage 3 "Train"; then
  if recognition; then
    needs 2 data/train/lists/asr_train
    subtools train "${train_flags[@]}" "$config" data/train "$exp"
  fi
  if speaker; then
    needs 2 data/train/lists/train
    subtools train "${train_flags[@]}" "$config" data/train "$exp"
  fi
fi

if stage 4 "Decode, and extract embeddings"; then
  if recognition; then
    needs 3 "$exp/model"
    submit "$train_cmd" "$exp/log/graph.log" subtools asr graph "$exp/model" data/lang data/local/lm.arpa
    subtools asr decode "${infer_flags[@]}" "$exp/model" data/test "$exp/decode_test"
  fi
  if speaker; then
    needs 3 "$exp/model"
    subtools speaker embed "${infer_flags[@]}" --config "$config" "${overrides[@]}" \
      "$exp/model" data/train "$exp/xvectors_train"
    for set in dev test; do
      subtools speaker embed "${infer_flags[@]}" "$exp/model" "data/$set" "$exp/xvectors_$set"
    done
  fi
fi

if stage 5 "Score"; then
  if recognition; then
    needs 4 "$exp/decode_test/text"
    subtools asr wer --results "$exp/results.json" --alignments "$exp/decode_test/per_utt" data/test "$exp/decode_test"
    subtools report "$exp"
  fi
  if speaker; then
    needs 4 "$exp"/xvectors_{train,dev,test}/xvector.scp
    submit "$train_cmd" "$exp/log/backend.log" subtools speaker backend --config "$config" "${overrides[@]}" \
      --held-out data/dev "$exp/xvectors_dev" "$exp/model" data/train "$exp/xvectors_train"
    submit "$train_cmd" "$exp/log/score.log" \
      subtools speaker score "$exp/model" data/test/trials "$exp/xvectors_test" "$exp/xvectors_test" "$exp/scores_test"
    subtools speaker eval --details --results "$exp/results.json" data/test/trials "$exp/scores_test"
    subtools report "$exp"
  fi
fi
