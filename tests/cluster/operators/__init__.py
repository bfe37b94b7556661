"""Stand-ins for the operators that muster follows. Each reacts as the version that its module names was seen to."""

from tests.cluster.operators.job_set import JobSets
from tests.cluster.operators.kuberay import KubeRay
from tests.cluster.operators.leader_worker_set import LeaderWorkerSets
from tests.cluster.operators.mpi import MpiOperator
from tests.cluster.operators.spark import SparkOperator
from tests.cluster.operators.trainer import Trainer
from tests.cluster.operators.training import TrainingOperator

_ALL = (JobSets, KubeRay, LeaderWorkerSets, MpiOperator, SparkOperator, Trainer, TrainingOperator)
OPERATOR_OF = {kind: operator for operator in _ALL for kind in operator.kinds}
