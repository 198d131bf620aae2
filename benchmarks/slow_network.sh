#!/bin/bash
# Runs torch_consensus.py on four hosts, each behind a slow link of its own. The arguments are its.
# See hosts.sh for what it needs.
set -eu
RANKS=${RANKS:-4} RATE=${RATE:-100mbit} ROUND_TRIP_MS=${ROUND_TRIP_MS:-20}
source "$(dirname "$0")/hosts.sh"
isolate "$@"
for rank in $(seq 0 $((RANKS - 1))); do
    add_host host$rank 10.77.0.$((rank + 1)) "$RATE"
    delay host$rank $((ROUND_TRIP_MS / 2)) # A round trip crosses two links.
done
export MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=$RANKS
export GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1
ranks=()
for rank in $(seq 0 $((RANKS - 1))); do
    RANK=$rank ip netns exec host$rank python "${SCRIPT:-$(dirname "$0")/torch_consensus.py}" "$@" &
    ranks+=($!)
done
for pid in "${ranks[@]}"; do wait "$pid"; done
