"""Plain words for Slurm's reasons why a job waits. The limits, which are most of them, are in `limit_reasons`."""

from gpustats.reports.limit_reasons import Explanation, explain_limit

HELD_CODES = ("JobHeldUser", "JobHeldAdmin", "JobHoldMaxRequeue", "ReservationDeleted")
ASK_ADMIN = "Ask your admin if it stays so."
NOTHING_TO_DO = f"There is nothing to do. {ASK_ADMIN}"
ASK_FOR_LESS = "A shorter --time or fewer GPUs may let Slurm fit it into an earlier gap."
OTHER_PARTITION = "Move it with `scontrol update JobId={job} Partition=NAME`"

NOT_GIVEN = Explanation("", "Slurm has not said why it waits.", "`squeue --job {job}` shows the latest.")
_FAILED_BEFORE = Explanation(
    "Back after a failure",
    "Its last attempt failed, and it is back in the queue.",
    "Read its output for the cause. If it is held, run `scontrol release {job}`.",
)
_STAGING = Explanation("Burst buffer", "It waits for burst buffer space, or for its files to be copied.", NOTHING_TO_DO)
_POWER = Explanation("Power limit", "Starting it would take the cluster over its limit on power.", NOTHING_TO_DO)
_STARTING = Explanation("About to start", "Slurm is getting ready to start it.", NOTHING_TO_DO)
_FAULT = Explanation("Cluster fault", "A part of the cluster that it needs has failed.", ASK_ADMIN)
_LIMIT = Explanation(
    "At a limit",
    "A limit of your account or QOS keeps it from starting.",
    "It may start when other jobs end. `sacctmgr show assoc` and `sacctmgr show qos` list the limits.",
)

# "{job}" stands for the job's id.
EXPLANATIONS = {
    "Priority": Explanation(
        "Others are ahead", "Jobs with a higher priority are ahead of it.", f"Wait. {ASK_FOR_LESS}"
    ),
    "Resources": Explanation(
        "Waiting for resources",
        "It is next in line, but the GPUs, CPUs or memory that it asked for are not free.",
        f"Wait. {ASK_FOR_LESS}",
    ),
    "JobHeldUser": Explanation(
        "Held by its owner", "It is on hold, and will not start until it is released.", "Run `scontrol release {job}`."
    ),
    "JobHeldAdmin": Explanation(
        "Held by an admin", "An admin, or Slurm itself, has put it on hold.", "Ask your admin why, and to release it."
    ),
    "JobHoldMaxRequeue": Explanation(
        "Requeued too often",
        "It was requeued as often as the site allows, and is now on hold.",
        "Read its output for why it keeps stopping, and then ask your admin to release it.",
    ),
    "Dependency": Explanation(
        "Waiting for another job",
        "It depends on a job that has not yet started or ended.",
        "Wait, or drop the dependency with `scontrol update JobId={job} Dependency=`.",
    ),
    "DependencyNeverSatisfied": Explanation(
        "Dependency failed",
        "A job that it depends on did not end as required, so it will never start.",
        "Cancel it with `scancel {job}`, or drop the dependency with `scontrol update JobId={job} Dependency=`.",
    ),
    "BeginTime": Explanation(
        "Not yet due",
        "Its earliest start has not come. That is set by --begin, and for a short while after a requeue.",
        "Wait, or run `scontrol update JobId={job} StartTime=now`.",
    ),
    "JobArrayTaskLimit": Explanation(
        "Array at its limit",
        "As many of the array's tasks run as its limit, the % in --array, allows.",
        "Wait, or raise the limit with `scontrol update JobId={job} ArrayTaskThrottle=N`.",
    ),
    "ReqNodeNotAvail": Explanation(
        "Nodes unavailable",
        "Nodes that it needs are down, drained or reserved, perhaps for maintenance that it would run into.",
        "Before maintenance, ask for a --time that ends in time. Otherwise allow other nodes, or wait.",
    ),
    "NodeDown": Explanation("Node down", "A node that it needs is down.", f"Allow other nodes, or wait. {ASK_ADMIN}"),
    "Reservation": Explanation(
        "Waiting for a reservation",
        "Its reservation has not begun, or has no room for it.",
        "`scontrol show reservation` says when it begins and ends.",
    ),
    "ReservationDeleted": Explanation(
        "Reservation deleted", "Its reservation was deleted, so it is on hold.", "Submit it again without it."
    ),
    "ReservationInvalid": Explanation(
        "Reservation not usable", "It cannot use the reservation that it named.", "Submit it again without it."
    ),
    "Licenses": Explanation("Waiting for licenses", "The licenses that it asked for are in use.", NOTHING_TO_DO),
    "PartitionDown": Explanation("Partition down", "Its partition is down.", f"{OTHER_PARTITION}, or wait."),
    "PartitionInactive": Explanation("Partition closed", "Its partition starts no jobs.", f"{OTHER_PARTITION}."),
    "PartitionTimeLimit": Explanation(
        "Time limit too long",
        "Its time limit is longer than its partition allows, so it cannot start.",
        "Shorten it with `scontrol update JobId={job} TimeLimit=TIME`. `sinfo` shows each partition's limit.",
    ),
    "PartitionNodeLimit": Explanation(
        "Wrong number of nodes",
        "It asks for more or fewer nodes than its partition allows, or has in service.",
        "Submit it again with another --nodes, or to another partition.",
    ),
    "PartitionConfig": Explanation(
        "Does not fit the partition",
        "It asks for something that its partition does not have or allow.",
        "Compare the request with `scontrol show partition`, and submit it again.",
    ),
    "MaxMemPerLimit": Explanation(
        "Too much memory",
        "It asks for more memory for each CPU or node than is allowed.",
        "Submit it again with less memory, or with more CPUs.",
    ),
    "BadConstraints": Explanation(
        "Cannot be satisfied",
        "No nodes can give it all that it asks for together.",
        "Compare its --constraint, GPUs, CPUs and memory with `sinfo -o '%N %f %G %c %m'`, and submit it again.",
    ),
    "Constraints": Explanation(
        "Waiting for features",
        "No nodes with the features in its --constraint can be had now.",
        "Wait, or submit it again with fewer constraints.",
    ),
    "InvalidAccount": Explanation(
        "Account not valid", "Its account does not exist, or is not yours.", "Submit it again with another --account."
    ),
    "AccountNotAllowed": Explanation(
        "Account not allowed", "Its account may not use its partition.", f"{OTHER_PARTITION}, or use another account."
    ),
    "InvalidQOS": Explanation(
        "QOS not valid", "Its QOS does not exist, or is not open to you.", "Submit it again with another --qos."
    ),
    "QOSNotAllowed": Explanation(
        "QOS not allowed", "Its QOS may not be used in its partition.", f"{OTHER_PARTITION}, or use another QOS."
    ),
    "QOSUsageThreshold": Explanation(
        "Fair share used up",
        "Your account has lately used too much of its share for this QOS.",
        "Wait while that use fades, or submit it again with another --qos.",
    ),
    "DeadLine": Explanation(
        "Deadline missed", "It can no longer end before its --deadline.", "Submit it again with a later deadline."
    ),
    "Cleaning": Explanation("Cleaning up", "Slurm is still cleaning up after its last run.", NOTHING_TO_DO),
    "MpiPortsBusy": Explanation("Waiting for ports", "The ports that it needs for MPI are in use.", NOTHING_TO_DO),
    "NvidiaImexChannels": Explanation(
        "Waiting for a channel", "The NVIDIA IMEX channels, which link GPUs across nodes, are in use.", NOTHING_TO_DO
    ),
    **dict.fromkeys(["Prolog", "SchedDefer", "FedJobLock"], _STARTING),
    **dict.fromkeys(["BurstBufferResources", "BurstBufferStageIn"], _STAGING),
    **dict.fromkeys(["PowerNotAvail", "PowerReserved", "MaxPoweredUpNodes"], _POWER),
    **dict.fromkeys(["SystemFailure", "FrontEndDown", "BurstBufferOperation"], _FAULT),
    **dict.fromkeys(["JobLaunchFailure", "NonZeroExitCode", "RaisedSignal", "OutOfMemory"], _FAILED_BEFORE),
    **dict.fromkeys(["TimeLimit", "InactiveLimit"], _FAILED_BEFORE),
    **dict.fromkeys(["AccountingPolicy", "QOSJobLimit", "QOSResourceLimit", "QOSTimeLimit"], _LIMIT),
    **dict.fromkeys(["AssociationJobLimit", "AssociationResourceLimit", "AssociationTimeLimit"], _LIMIT),
}


def explain(code: str) -> Explanation:
    """Returns the words for any code, also for none and for one that a later Slurm has added."""
    if not code:
        return NOT_GIVEN
    if explanation := EXPLANATIONS.get(code) or explain_limit(code):
        return explanation
    advice = "Look it up under JOB REASON CODES in `man squeue`, or ask your admin."
    return Explanation(code, f"Slurm gives its reason as {code}.", advice)
