# Runs a command as one rank on each of N hosts: namespaces on a bridge, each sending at RATE.
# It makes a network and mounts of its own, which end with it. It needs root, or a user namespace.
#
#     sh hosts.sh N RATE COMMAND...
set -eu
[ "$1" = --inside ] || exec unshare --net --mount sh "$0" --inside "$@"
n=$2 rate=$3
shift 3
mount -t tmpfs run /run # where ip keeps the names of namespaces
ip link add name switch type bridge
ip link set switch up
for i in $(seq "$n"); do
	ip netns add "host$i"
	ip link add name "port$i" type veth peer name eth0 netns "host$i"
	ip link set "port$i" master switch up
	ip -n "host$i" addr add "10.77.0.$i/24" dev eth0
	ip -n "host$i" link set eth0 up
	ip -n "host$i" link set lo up
	tc -n "host$i" qdisc add dev eth0 root tbf rate "$rate" burst 64kb latency 100ms
done

ranks=
trap 'kill $ranks 2>/dev/null || true' EXIT
trap 'exit 1' INT TERM
for i in $(seq "$n"); do
	RANK=$((i - 1)) WORLD_SIZE=$n MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 \
		ip netns exec "host$i" unshare --uts sh -ec 'hostname "$0"; exec "$@"' "host$i" "$@" &
	ranks="$ranks $!"
done
for rank in $ranks; do
	wait "$rank"
done
ranks=
