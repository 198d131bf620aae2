# Hosts on one machine, as network namespaces on a bridge that reaches nothing else. To be sourced.
# It needs root, iproute2, and vde-switch and vde-wirefilter, which add delay without netem.

# isolate ARGUMENTS...: runs the calling script again, in namespaces that end with it.
isolate() {
    if [ -z "${INSIDE:-}" ]; then
        INSIDE=1 exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
    fi
    mount -t tmpfs tmpfs /run
    ip link add switch up type bridge
}

# add_host NAME ADDRESS RATE
add_host() {
    ip netns add "$1"
    ip link add "link-$1" master switch up type veth peer name eth0 netns "$1"
    ip -n "$1" address add "$2/24" dev eth0
    for device in lo eth0; do ip -n "$1" link set $device up; done
    tc qdisc add dev "link-$1" root tbf rate "$3" burst "${BURST:-32kb}" latency 100ms
    tc -n "$1" qdisc add dev eth0 root tbf rate "$3" burst "${BURST:-32kb}" latency 100ms
}

# delay NAME MILLISECONDS: added to a round trip over that host's link. Fractions are dropped.
delay() {
    ip link add "edge-$1" up type bridge
    for tap in near far; do ip tuntap add "$tap-$1" mode tap; done
    ip link set "near-$1" master "edge-$1" up
    ip link set "far-$1" master switch up
    vde_switch --daemon --hub --tap "near-$1" --sock "/run/hub-$1" </dev/null >/dev/null
    setsid -f sh -c "sleep infinity | wirefilter -v /run/hub-$1:tap://far-$1 -d LR$2" </dev/null >/dev/null 2>&1
    ip link set "link-$1" master "edge-$1"
}

end_delay() {
    plug_in "$1"
    pkill -f "/run/hub-$1"
    for device in edge near far; do ip link delete "$device-$1"; done
}

# Its packets vanish, and nobody is told.
cut_off() { ip link set "link-$1" nomaster; }

plug_in() { ip link set "link-$1" master switch; }

# As a power cut does it: no connection is closed.
kill_host() {
    cut_off "$1"
    ip netns pids "$1" | xargs --no-run-if-empty kill -KILL || true
}

# The bytes that a host has been sent.
received() { ip netns exec "$1" cat /sys/class/net/eth0/statistics/rx_bytes; }
