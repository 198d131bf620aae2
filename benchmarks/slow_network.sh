#!/bin/bash
# Runs torch_consensus.py on four hosts, each behind a slow link of its own. The arguments are its.
# The hosts are network namespaces, which end with this script. It needs root, iproute2, and
# vde-switch and vde-wirefilter for the delay.
set -eu
RANKS=${RANKS:-4} RATE=${RATE:-100mbit} ROUND_TRIP_MS=${ROUND_TRIP_MS:-20}
if [ -z "${INSIDE:-}" ]; then
    INSIDE=1 exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
mount -t tmpfs tmpfs /run
ip link add switch up type bridge
for rank in $(seq 0 $((RANKS - 1))); do
    ip netns add host$rank
    ip link add edge$rank up type bridge
    ip link add link$rank master edge$rank up type veth peer name eth0 netns host$rank
    for tap in near far; do ip tuntap add $tap$rank mode tap; done
    ip link set near$rank master edge$rank up
    ip link set far$rank master switch up
    vde_switch --daemon --hub --tap near$rank --sock /run/hub$rank </dev/null >/dev/null
    # A round trip crosses two links twice.
    sleep infinity | wirefilter -v /run/hub$rank:tap://far$rank -d $((ROUND_TRIP_MS / 4)) >/dev/null &
    ip -n host$rank address add 10.77.0.$((rank + 1))/24 dev eth0
    for device in lo eth0; do ip -n host$rank link set $device up; done
    tc qdisc add dev link$rank root tbf rate "$RATE" burst 32kb latency 100ms
    tc -n host$rank qdisc add dev eth0 root tbf rate "$RATE" burst 32kb latency 100ms
done
export MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=$RANKS
export GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1
ranks=()
for rank in $(seq 0 $((RANKS - 1))); do
    RANK=$rank ip netns exec host$rank python "${SCRIPT:-$(dirname "$0")/torch_consensus.py}" "$@" &
    ranks+=($!)
done
for pid in "${ranks[@]}"; do wait "$pid"; done
