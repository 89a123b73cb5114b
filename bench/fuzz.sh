#!/usr/bin/env bash
# The long runs of random graphs: bench/fuzz.sh FUZZER FOLDER [SCALE_PERCENT] [FIRST_SEED] [SECONDS_FOR_EACH_STAGE]
# Logs and shrunk failures go to FOLDER. The last two stages need a GPU.
set -u
fuzzer=$1 folder=$2 percent=${3:-100} first=${4:-0} seconds=${5:-3600}
mkdir -p "$folder"
export OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive
status=0
stage() {
    "$fuzzer" "$1" $(($2 * percent / 100)) --from "$first" --seconds "$seconds" --save "$folder/$1" "${@:3}" \
        >>"$folder/$1.log" 2>&1 || status=1
    echo "$1: $(tail -n 1 "$folder/$1.log")"
}
stage passes 20000
stage cpu 2000 --batch 4 --most 1
stage cpu 1000 --batch 4 --most 1 --sanitize
stage emulated 2000 --batch 4 --most 1
stage cpu 1000 --batch 4 --most 1 --loops
stage emulated 2000 --batch 4 --most 1 --loops
stage cuda 500 --batch 4 --most 1
stage cuda 500 --batch 4 --most 1 --loops
exit $status
