# A Slurm job array. The nodes need access to this Python environment, data_dir and output_dir.
_target_: werm.experiments.launchers.slurm.SlurmLauncher
workers: 4  # the number of jobs in the array
partition: null  # the partition; null uses SBATCH_PARTITION, or the cluster's default
timeout_minutes: 240  # the time limit of a job, at which it saves a checkpoint and is requeued
gpus: 1  # the number of GPUs per job: 0 or 1
cpus: 8  # the number of CPUs per job
memory_gb: 32  # the memory per job; null uses the cluster's default
notice_seconds: 120  # how long before its time limit a job is signalled to save
requeues: 20  # the maximum number of times that a job is requeued after a timeout
parameters: {}  # further sbatch options, such as {account: lab, constraint: a100}
