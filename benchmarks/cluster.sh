#!/bin/bash
# A Spark cluster on one machine: a master, a driver, three workers and an S3 server. Each has a
# network and a mount namespace, in which only its own /tmp can be written, and no other's be seen.
# `make cluster` prepares build/cluster for it. The arguments are parts of cluster.py.
set -eu
HERE=$(dirname "$(realpath "$0")")
ROOT=$(dirname "$HERE")
WORK=$ROOT/build/cluster
HOSTS=(master driver store worker1 worker2 worker3)
BURST=256kb
source "$HERE/hosts.sh"

# on HOST COMMAND...
on() { ip netns exec "$1" unshare --mount --uts bash "$HERE/cluster.sh" --do enter "$@"; }

enter() {
    hostname "$1"
    mount -t tmpfs tmpfs /mnt
    mkdir /mnt/spark
    mount --bind -o ro "$WORK"/env/lib/python*/site-packages/pyspark /mnt/spark
    mount --bind "$WORK/etc-hosts" /etc/hosts
    mount --bind "$WORK/hosts/$1" /tmp
    mount -t tmpfs tmpfs /dev/shm
    [ "$1" = store ] || mount -t tmpfs -o ro tmpfs "$ROOT"
    mount -o remount,bind,ro /
    cd /tmp
    shift
    exec env -i PATH=/usr/sbin:/usr/bin:/bin LANG=C.UTF-8 HOME=/tmp JAVA_HOME="${JAVA_HOME:-}" \
        SPARK_HOME=/mnt/spark SPARK_SCALA_VERSION=2.13 SPARK_DAEMON_MEMORY=256m \
        NUMBA_CACHE_DIR=/tmp/kernels AWS_ENDPOINT_URL=http://store:9000 AWS_REGION=us-east-1 \
        AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY=made-up AWS_EC2_METADATA_DISABLED=true "$@"
}

# start HOST COMMAND...
start() { on "$@" </dev/null >>"$WORK/$1.log" 2>&1 & }

start_worker() {
    plug_in "$1"
    rm -rf "$WORK/hosts/$1"/{work,spark-*}
    start "$1" /mnt/spark/bin/spark-class org.apache.spark.deploy.worker.Worker \
        spark://master:7077 --cores 3 --memory 2g --work-dir /tmp/work
}

if [ "${1:-}" = --do ]; then # For `on`, and for cluster.py to cause its faults.
    "${@:2}"
    exit
fi
isolate "$@"
rm -rf "$WORK"/*.log "$WORK"/hosts/driver/env
echo 127.0.0.1 localhost >"$WORK/etc-hosts"
for at in "${!HOSTS[@]}"; do
    add_host "${HOSTS[at]}" 10.77.0.$((at + 1)) 1gbit
    echo 10.77.0.$((at + 1)) "${HOSTS[at]}" >>"$WORK/etc-hosts"
    mkdir -p "$WORK/hosts/${HOSTS[at]}"
done
start store "$ROOT/.venv/bin/moto_server" --host store --port 9000
start master SPARK_MASTER_OPTS=-Dspark.worker.timeout=40 \
    /mnt/spark/bin/spark-class org.apache.spark.deploy.master.Master --host master
for host in worker1 worker2 worker3; do start_worker $host; done
mkdir "$WORK/hosts/driver/env"
tar -xf "$WORK/env.tar.gz" -C "$WORK/hosts/driver/env"
cp -r "$WORK/env.tar.gz" "$WORK/tpcds" "$HERE"/{cluster,pages}.py "$WORK/hosts/driver"
for part in "$@"; do
    case $part in near | far) cores=3 ;; *) cores=2 ;; esac # The paper has eight workers.
    on driver CLUSTER="$HERE/cluster.sh" PYSPARK_DRIVER_PYTHON=/tmp/env/bin/python \
        PYSPARK_PYTHON=./env/bin/python /mnt/spark/bin/spark-submit --master spark://master:7077 \
        --archives env.tar.gz#env --executor-cores "$cores" \
        --conf spark.network.timeout=40s --conf spark.network.timeoutInterval=10s \
        --conf spark.log.level=WARN \
        cluster.py "$part" 2>>"$WORK/driver.log"
done
