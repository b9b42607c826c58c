#!/usr/bin/env bash
# Usage: sandbox.sh sge|slurm|network
# Run as process 1 of fresh pid, mount and network namespaces. Sets up a private cluster there, prints "ready", and
# lasts until its input closes. Nothing outside the namespaces is changed or can be reached.
set -euo pipefail
((BASHPID == 1)) || { echo "$0: run this under unshare --pid --fork --mount --net" >&2; exit 1; }
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

private() { mount -t tmpfs -o mode=755 private "$1"; }
await() { until "$@"; do ((SECONDS < 90)) || return; sleep 0.2; done; }

local_names() {
  echo "127.0.0.1 localhost $HOSTNAME" >hosts
  mount --bind hosts /etc/hosts
}

# Usage: amend SHOW LOAD KEY VALUE...   qconf takes a configuration's name from its file's.
amend() {
  local show=$1 load=$2
  SGE_SINGLE_LINE=1 qconf "$show" >global
  for ((i = 3; i < $#; i += 2)); do sed -i "s|^${!i} .*|${!i} ${*:i+1:1}|" global; done
  qconf "$load" global
}

# Two queues of 8 slots. The second has 4 pretended GPUs, which count for each slot, as on many real clusters.
sge() {
  local common=/var/lib/gridengine/default/common shared=/usr/share/gridengine
  private "${common%/*}"
  private /var/spool/gridengine
  cd /var/spool/gridengine
  local_names
  mkdir -p $common spooldb execd qmaster/job_scripts
  sed 's/^admin_user.*/admin_user none/' $shared/default-bootstrap >$common/bootstrap
  echo localhost >$common/act_qmaster
  echo "localhost $HOSTNAME" >$common/host_aliases
  $shared/scripts/init_cluster /var/lib/gridengine default "$PWD/spooldb" root
  sge_qmaster
  await qconf -sh
  qconf -as localhost
  amend -sconf -Mconf min_uid 0 min_gid 0 login_shells none mailer /bin/true
  amend -ssconf -Msconf schedule_interval 0:0:1 job_load_adjustments NONE
  qconf -sc >resources
  printf '%s\n' 'gpu gpu INT <= FORCED YES 0 0' 'ram_free ram_free MEMORY <= YES YES 0 0' >>resources
  qconf -Mc resources
  qconf -Ap $shared/util/resources/pe/smp
  for queue in all.q:ram_free=16G g.q:ram_free=16G,gpu=4; do
    amend -sq -Aq qname "${queue%:*}" complex_values "${queue#*:}" hostlist localhost slots 8 pe_list smp \
      load_thresholds NONE
  done
  sge_execd
  await qsub -w p -l mem_free=1 -b y true
}

# Two nodes, each with 4 CPUs and 2 pretended GPUs, in both partitions of the default config.
slurm() {
  private /etc/slurm
  cd /etc/slurm
  local_names
  ip address add 127.0.0.2/8 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.
  mkdir a b
  for gpu in gpu0 gpu1; do mknod $gpu c 1 3; done
  echo "Name=gpu File=$PWD/gpu[0-1]" >gres.conf
  echo CgroupPlugin=cgroup/v1 >cgroup.conf
  printf '%s\n' ClusterName=private SlurmctldHost=localhost "AuthInfo=socket=$PWD/munge" MailProg=/bin/true \
    "StateSaveLocation=$PWD/state" "SlurmdSpoolDir=$PWD/%n" "SlurmctldPidFile=$PWD/pid" "SlurmdPidFile=$PWD/%n.pid" \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none SlurmdParameters=config_overrides GresTypes=gpu \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU SchedulerParameters=batch_sched_delay=0,sched_interval=1 \
    'NodeName=a NodeHostname=localhost Port=7001 CPUs=4 RealMemory=16000 Gres=gpu:2' \
    'NodeName=b NodeHostname=localhost Port=7002 CPUs=4 RealMemory=16000 Gres=gpu:2' \
    'PartitionName=shared Nodes=a,b Default=YES' 'PartitionName=gpu Nodes=a,b' >slurm.conf
  mungekey --create --keyfile key
  munged --key-file "$PWD/key" --socket "$PWD/munge" --pid-file "$PWD/munge.pid" --log-file "$PWD/munge.log" \
    --seed-file "$PWD/seed"
  slurmctld
  slurmd -N a
  slurmd -N b
  await bash -c '[[ $(sinfo --noheader --partition shared --format %D%t) == 2idle ]]'
}

# Machines 1 and 2, joined at 10.7.0.N. Each has first an interface with one and the same address, as Docker leaves.
network() {
  private /run
  for machine in 1 2; do
    ip netns add machine$machine
    ip -netns machine$machine link add bridge0 type veth peer name bridge1
    ip -netns machine$machine address add 172.17.0.1/16 dev bridge0
  done
  ip -netns machine1 link add cable1 type veth peer name cable2 netns machine2
  for machine in 1 2; do
    ip -netns machine$machine address add 10.7.0.$machine/24 dev cable$machine
    for link in lo bridge0 bridge1 cable$machine; do ip -netns machine$machine link set "$link" up; done
  done
}

umask 022
ip link set lo up
"$1" </dev/null >&2
echo ready
cat # While bash waits for it, it reaps the orphans.
